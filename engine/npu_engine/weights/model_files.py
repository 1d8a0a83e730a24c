"""Finds a model's files, in a folder or on the hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import huggingface_hub

from npu_engine.errors import LoadError, summarize

_MODEL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.safetensors"]
# Some repositories hold their weights twice. Numbered folders are sentence-transformers' modules.
_OTHER_COPIES = ["[!0-9]*/*", "consolidated*"]


class ModelFiles:
    """Fetches each when it is first needed, so a refusal costs no download."""

    def __init__(self, model: str, folder: Path | None = None) -> None:
        self.name = model
        self._local = folder or Path(model).expanduser()

    @cached_property
    def gguf_files(self) -> list[Path]:
        """A GGUF model's file, or its parts in order. Other models have none."""
        return [self._local] if self._local.suffix == ".gguf" and self._local.is_file() else []

    def setting(self, name: str) -> Path:
        """Where a JSON file is, if the model has it."""
        if self._local.is_dir():
            return self._local / name
        if self._local.exists() or self.name.startswith(("/", ".", "~")):
            raise LoadError(f"{self.name} is not a folder; give the one that holds config.json.")
        if name != "config.json":
            return self._settings_folder / name
        with self._downloading():
            return Path(huggingface_hub.hf_hub_download(self.name, name))

    @cached_property
    def folder(self) -> Path:
        """It holds the settings and the tokenizer's files."""
        return self._holding(_MODEL_FILES)

    @cached_property
    def weight_files(self) -> list[Path]:
        """The safetensors files, with those of sentence-transformers' modules last."""
        return [*self._main_files(), *sorted(self.folder.glob("[0-9]*/model.safetensors"))]

    def fingerprint(self) -> object:
        """Changes whenever the weights do."""
        stats = [path.stat() for path in self.gguf_files or self.weight_files]
        return [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]

    def _main_files(self) -> list[Path]:
        # As in transformers, one whole file wins over shards that were left beside it.
        if (whole := self.folder / "model.safetensors").exists():
            return [whole]
        index = self.folder / "model.safetensors.index.json"
        if index.exists():
            with reading(index.name, self.name):
                shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
                return [self.folder / shard for shard in shards]
        raise LoadError(
            f"{self.name} has no model.safetensors, and pickled weights are never loaded; "
            "convert them with transformers' save_pretrained."
        )

    @cached_property
    def _settings_folder(self) -> Path:
        return self._holding(["*.json"])

    def _holding(self, patterns: list[str]) -> Path:
        if self._local.is_dir():
            return self._local.resolve()
        with self._downloading():
            return Path(
                huggingface_hub.snapshot_download(
                    self.name, allow_patterns=patterns, ignore_patterns=_OTHER_COPIES
                )
            )

    @contextmanager
    def _downloading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise LoadError(
                f"{self.name} is not a folder, and could not be fetched from the Hugging Face hub "
                f"({type(error).__name__}); check the name, the network and free disk space, and "
                "set HF_TOKEN if the model is gated."
            ) from error


@contextmanager
def reading(what: str, model: str) -> Iterator[None]:
    """Libraries refuse a bad file with all kinds of errors; this makes each a LoadError."""
    try:
        yield
    except LoadError:
        raise
    except Exception as error:
        raise LoadError(
            f"Cannot read {what} of {model}: {summarize(error)}; "
            "repair the file or download the model again."
        ) from error

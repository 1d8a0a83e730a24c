"""Finds a model's files, on the hub or in a folder, and reads its config and tensors.

Only safetensors and JSON are read: nothing is unpickled, and no code of the model's is run.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
from safetensors import safe_open
from torch import Tensor
from transformers import AutoConfig, PreTrainedConfig

from npu_engine.errors import LoadError, summarize
from npu_engine.weights.fp8 import FP8_DTYPES, dequantize

MAX_LAYERS = 1024
_MODEL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.safetensors"]
# Some repositories hold their weights twice. Numbered folders are sentence-transformers' modules.
_OTHER_COPIES = ["[!0-9]*/*", "consolidated*"]
_TOKENIZER_FILES = (
    *("tokenizer*.json", "vocab.*", "merges.txt", "*.model", "tekken.json", "normalizer.json"),
    *("added_tokens.json", "special_tokens_map.json"),
    *("chat_template.*", "additional_chat_templates/*.jinja"),
)
_LAYER_COUNTS = (
    *("num_hidden_layers", "num_layers", "n_layer", "n_layers"),
    *("encoder_layers", "decoder_layers", "num_decoder_layers", "depth"),
)
_OLD_NAMES = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}


class Checkpoint:
    """Fetches the config at once and the rest when first needed, so a refusal costs no download."""

    def __init__(self, model: str, folder: Path | None = None) -> None:
        self.name = model
        self._local = folder or Path(model).expanduser()
        if self._local.is_dir():
            path = self._local / "config.json"
        elif self._local.exists() or model.startswith(("/", ".", "~")):
            raise LoadError(f"{model} is not a folder; give the one that holds config.json.")
        else:
            with self._downloading():
                path = Path(huggingface_hub.hf_hub_download(model, "config.json"))
        self.raw_config = self.read_json(path)
        self.settings_read: dict[str, Any] = {"config.json": self.raw_config}
        self.rename: Callable[[str], str] = str  # From a stored tensor's name to another for it.

    @cached_property
    def folder(self) -> Path:
        return self._holding(_MODEL_FILES)

    def settings(self, name: str) -> Any:
        """Another JSON file's content, or None if there is no such file."""
        if name not in self.settings_read:
            path = self._settings_folder / name
            with self.reading(name):
                self.settings_read[name] = json.loads(path.read_bytes()) if path.exists() else None
        return self.settings_read[name]

    def small_files(self) -> list[Path]:
        """The settings that have been read, and the tokenizer's files, from its folder."""
        tokenizer = (path for pattern in _TOKENIZER_FILES for path in self.folder.glob(pattern))
        paths = {*tokenizer, *(self.folder / name for name in self.settings_read)}
        return sorted(path.relative_to(self.folder) for path in paths if path.is_file())

    @property
    def architecture(self) -> str:
        with self.reading("config.json"):
            return str((self.raw_config.get("architectures") or [""])[0])

    @property
    def has_modules(self) -> bool:
        """Whether it is a sentence-transformers model."""
        return self.settings("modules.json") is not None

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

    def config(self, model_type: str | None = None) -> PreTrainedConfig:
        """The config with transformers' defaults filled in, read as its own type or as another."""
        fields: dict[str, Any] = self.raw_config | (
            {"model_type": model_type} if model_type else {}
        )
        with self.reading("config.json"):
            # Config classes build lists of this length.
            parts = [fields, *(fields.get(name) or {} for name in ("text_config", "vision_config"))]
            if max(part.get(n) or 1 for part in parts for n in _LAYER_COUNTS) > MAX_LAYERS:
                raise ValueError(f"it has more than {MAX_LAYERS} layers")
            config: PreTrainedConfig = AutoConfig.for_model(
                **PreTrainedConfig._decode_special_floats(fields)
            )
        return config

    @cached_property
    def weight_files(self) -> list[Path]:
        return [*self._main_files(), *sorted(self.folder.glob("[0-9]*/model.safetensors"))]

    def _main_files(self) -> list[Path]:
        # As in transformers, one whole file wins over shards that were left beside it.
        if (whole := self.folder / "model.safetensors").exists():
            return [whole]
        index = self.folder / "model.safetensors.index.json"
        if index.exists():
            with self.reading(index.name):
                shards = sorted(set(self.read_json(index)["weight_map"].values()))
                return [self.folder / shard for shard in shards]
        raise LoadError(
            f"{self.name} has no model.safetensors, and pickled weights are never loaded; "
            "convert them with transformers' save_pretrained."
        )

    @cached_property
    def tensor_files(self) -> dict[str, Path]:
        """A tensor in a module's folder is called "folder/name"."""
        files: dict[str, Path] = {}
        for path in self.weight_files:
            prefix = "" if path.parent == self.folder else f"{path.parent.name}/"
            with self.reading(path.name), safe_open(path, "pt") as file:
                files |= {prefix + name: path for name in file.keys()}  # noqa: SIM118
        return files

    def has(self, name: str) -> bool:
        return self.stored_name(name) is not None

    def stored_name(self, name: str) -> str | None:
        # A checkpoint that was saved without its head lacks the first part of each name.
        names = [name, name.partition(".")[2]]
        names += [each.replace(new, old) for each in names for new, old in _OLD_NAMES.items()]
        found = next((each for each in names if each in self.tensor_files), None)
        return self._renamed.get(name, found)

    @cached_property
    def _renamed(self) -> dict[str, str]:
        return {self.rename(name): name for name in self.tensor_files}

    def tensor(self, name: str) -> Tensor:
        """FP8 comes as float32, multiplied by its scale if it has one."""
        if (stored := self.stored_name(name)) is None:
            raise LoadError(f"{self.name} lacks the tensor {name}; check that it is complete.")
        tensor, scale = self._load(stored), f"{stored}_scale"
        if tensor.dtype not in FP8_DTYPES:
            return tensor
        try:
            has_scale = scale in self.tensor_files
            return dequantize(tensor, self._load(scale)) if has_scale else tensor.float()
        except ValueError as error:
            raise LoadError(f"Cannot use {scale} of {self.name}: {error}.") from error

    def _load(self, stored: str) -> Tensor:
        path = self.tensor_files[stored]
        # Opened for each tensor, so that the file's pages do not pile up in this process.
        with self.reading(path.name), safe_open(path, "pt") as file:
            tensor: Tensor = file.get_tensor(stored.rpartition("/")[2])
        return tensor

    def fingerprint(self) -> object:
        """Changes whenever the settings or the weights do."""
        with self.reading("its weights"):
            stats = [path.stat() for path in self.weight_files]
        return self.settings_read, [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]

    def read_json(self, path: Path) -> dict[str, Any]:
        with self.reading(path.name):
            return dict(json.loads(path.read_bytes()))

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Libraries refuse a bad file with all kinds of errors; this makes each a LoadError."""
        try:
            yield
        except LoadError:
            raise
        except Exception as error:
            raise LoadError(
                f"Cannot read {what} of {self.name}: {summarize(error)}; "
                "repair the file or download the model again."
            ) from error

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

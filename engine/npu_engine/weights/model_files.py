"""Finds a model's files, on this machine or on the hub."""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from npu_engine.errors import LoadError, summarize
from npu_engine.weights.gguf_names import GgufModel, choose, gguf_models, listed
from npu_engine.weights.hub import Repository
from npu_engine.weights.hub_names import HubName, local_path

logger = logging.getLogger(__name__)

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
# Numbered folders are sentence-transformers' modules.
_MODULE_WEIGHTS = "[0-9]*/model.safetensors"
_SETTINGS = ("*config*.json", "[0-9]*/config.json", "modules.json", "chat_template.json")
_TOKENIZER = (
    *("tokenizer*.json", "added_tokens.json", "special_tokens_map.json"),
    *("chat_template.jinja", "additional_chat_templates/*.jinja"),
)
# What a tokenizer is built from when there is no tokenizer.json.
_VOCABULARY = (
    *("*vocab*.json", "*vocab*.txt", "merges.txt"),
    *("*.model", "tekken.json", "normalizer.json"),
)
# A diffusers pipeline has a folder for each of its parts.
PIPELINE_INDEX = "model_index.json"
PIPELINE_TOKENIZERS = ("tokenizer*/*.json", "tokenizer*/merges.txt")
_PIPELINE_MODELS = ("text_encoder", "text_encoder_2", "unet", "vae")
_PIPELINE_SETTINGS = ("scheduler/*.json", *(f"{each}/config.json" for each in _PIPELINE_MODELS))
_BLOB = re.compile(r"(?:.*/)?blobs/([0-9a-f]{40,64})")


class _Folder:
    """A folder, seen as a repository whose files have all been fetched."""

    def __init__(self, path: Path) -> None:
        self.folder = path.resolve()
        paths = [*self.folder.glob("*"), *self.folder.glob(_MODULE_WEIGHTS)]
        paths += self.folder.glob("*/*") if (self.folder / PIPELINE_INDEX).exists() else ()
        self.names = sorted(path.relative_to(self.folder).as_posix() for path in paths)

    def fetch(self, names: Iterable[str], optional: Iterable[str] = ()) -> None:
        pass

    def keep_for_offline_use(self) -> None:
        pass

    def conversion(self) -> None:
        return None


class ModelFiles:
    """Fetches each when it is first needed, so a refusal costs no download."""

    def __init__(self, model: str, folder: Path | None = None, revision: str | None = None) -> None:
        self.name = model
        path = folder or local_path(model)
        if path and revision:
            raise LoadError(
                f"{model} is on this machine, and --revision is for models on the hub; "
                "name those as owner/name@revision."
            )
        self._place = path or HubName.parse(model, revision)

    @cached_property
    def gguf_files(self) -> list[Path]:
        """A GGUF model's file, or its parts in order. Other models have none."""
        if not (model := self._gguf_model):
            return []
        if isinstance(self._place, Path):
            folder = self._place if self._place.is_dir() else self._place.parent
            if missing := [part for part in model.parts if not (folder / part).is_file()]:
                raise LoadError(f"{self.name} lacks {missing[0]}; put all its parts in one folder.")
            return [folder / part for part in model.parts]
        self._home.fetch(model.parts)
        self._home.keep_for_offline_use()
        return [self._home.folder / part for part in model.parts]

    @property
    def is_pipeline(self) -> bool:
        return bool(self._matching(PIPELINE_INDEX)) and not self._matching("config.json")

    def setting(self, name: str) -> Path:
        """Where a JSON file is, if the model has it."""
        if name == "config.json":
            self._refuse_other_formats()
        self._home.fetch({name} & {*self._home.names})
        return self._home.folder / name

    @cached_property
    def folder(self) -> Path:
        """It holds the settings and the tokenizer's files."""
        needed: tuple[str, ...] = (
            _TOKENIZER if self._matching("tokenizer.json") else _TOKENIZER + _VOCABULARY
        )
        needed += (*PIPELINE_TOKENIZERS, *_PIPELINE_SETTINGS) if self.is_pipeline else ()
        self._home.fetch(self._matching(*needed), optional=self._matching(*_SETTINGS, *_VOCABULARY))
        return self._home.folder

    @cached_property
    def weight_files(self) -> list[Path]:
        """The safetensors files, with those of sentence-transformers' modules last."""
        home = (
            self._home if self.is_pipeline or self._matching(_WHOLE, _INDEX) else self._conversion()
        )
        if self.is_pipeline:
            names = [name for part in _PIPELINE_MODELS for name in self._weights_in(part)]
        else:  # As in transformers, one whole file wins over shards that were left beside it.
            names = [_WHOLE] if _WHOLE in home.names else self._shards(home)
            names += _matching(home.names, _MODULE_WEIGHTS)
        _ = self.folder  # So that a commit is whole before it takes an older one's place.
        home.fetch(names)
        self._home.keep_for_offline_use()
        return [home.folder / name for name in names]

    @property
    def origin(self) -> str:
        """One name for the model however it was typed, and for all its revisions."""
        if isinstance(self._place, Path):
            return str((self.gguf_files or [self._place])[0].resolve())
        return self._place.repo + (f":{self._gguf_model.tag}" if self._gguf_model else "")

    def weight_ids(self) -> list[str]:
        """Tells these weights from the model's others: those of another revision, say."""
        return [_content_hash(path) or str(path.resolve()) for path in self.fetch_all()]

    def fingerprint(self) -> object:
        """Changes whenever the weights do."""
        stats = [path.stat() for path in self.fetch_all()]
        return [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]

    def fetch_all(self) -> list[Path]:
        """All that serving reads is then on this machine. It returns the weights' files."""
        return self.gguf_files or self.weight_files

    @cached_property
    def _home(self) -> _Folder | Repository:
        if isinstance(self._place, HubName):
            return Repository(self._place.repo, self._place.revision)
        if self._place.is_dir():
            return _Folder(self._place)
        if self._place.exists():
            raise LoadError(
                f"{self.name} is not a folder or a GGUF file; give the folder that holds "
                "config.json."
            )
        raise LoadError(f"{self.name} is not a folder or a file; check the path.")

    @cached_property
    def _gguf_model(self) -> GgufModel | None:
        place = self._place
        if isinstance(place, Path) and place.is_file():
            with reading("the start", self.name), place.open("rb") as file:
                # Ollama's blobs have no suffix.
                is_gguf = place.suffix.lower() == ".gguf" or file.read(4) == b"GGUF"
            return GgufModel.with_file(place.name) if is_gguf else None
        models = gguf_models(self._home.names)
        if isinstance(place, HubName) and place.tag:
            if not models:
                raise LoadError(f"{place.repo} has no GGUF files; leave out :{place.tag}.")
            return choose(models, place.tag, place.repo)
        # Many repositories of GGUF files have a stub of a config.json.
        if not models or (self._matching("config.json") and self._matching(_WHOLE, _INDEX)):
            return None
        if isinstance(place, HubName):
            return choose(models, None, place.repo)
        if len(models) > 1:
            files = listed(model.parts[0] for model in models)
            raise LoadError(f"{self.name} holds several GGUF models; name one of {files}.")
        return models[0]

    def _refuse_other_formats(self) -> None:
        if self._matching(_WHOLE, _INDEX) and self._matching("config.json"):
            return
        if self._matching("model.bin") and self._matching("*vocabulary.*"):
            raise LoadError(
                f"{self.name} is in CTranslate2's format, as faster-whisper's models are; "
                "serve the model that it was converted from, such as openai/whisper-small."
            )
        if self._matching("config.json"):
            return
        if self._matching("adapter_config.json"):
            raise LoadError(f"{self.name} is an adapter; serve its base model with --lora-modules.")
        if isinstance(self._place, HubName):
            raise LoadError(
                f"{self.name} has no config.json and no GGUF file; name a repository in "
                "transformers' format."
            )

    def _conversion(self) -> Repository:
        if converted := self._home.conversion():
            logger.info(
                "%s has only pickled weights, so the hub's safetensors conversion of them is used "
                "(commit %.7s).",
                self.name,
                converted.commit,
            )
            return converted
        raise LoadError(
            f"{self.name} has no model.safetensors, and pickled weights are never loaded; "
            "convert them with transformers' save_pretrained."
        )

    def _weights_in(self, part: str) -> list[str]:
        """One copy of a pipeline's part, whole or in shards. That in fp16 is the last choice."""
        for ending in ("model", "model-?????-of-?????", "model.fp16", "model.fp16-?????-of-?????"):
            if names := self._matching(f"{part}/*{ending}.safetensors"):
                return names
        raise LoadError(f"{self.name} has no safetensors in {part}, and pickles are never loaded.")

    def _shards(self, home: _Folder | Repository) -> list[str]:
        home.fetch([_INDEX])
        with reading(_INDEX, self.name):
            index = json.loads((home.folder / _INDEX).read_bytes())
            return sorted({os.fspath(shard) for shard in index["weight_map"].values()})

    def _matching(self, *patterns: str) -> list[str]:
        return _matching(self._home.names, *patterns)


def _matching(names: Iterable[str], *patterns: str) -> list[str]:
    """As in a shell, a star stays within one folder."""
    return [
        name
        for name in names
        if any(name.count("/") == each.count("/") and fnmatchcase(name, each) for each in patterns)
    ]


def _content_hash(path: Path) -> str | None:
    """In the hub's cache, a file is a link to a blob that is named by its content."""
    blob = _BLOB.fullmatch(path.readlink().as_posix()) if path.is_symlink() else None
    return blob[1] if blob else None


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

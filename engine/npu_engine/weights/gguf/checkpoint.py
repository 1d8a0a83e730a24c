"""Presents a GGUF model as the transformers checkpoint that it was converted from.

Its settings and tokenizer are written to a temporary folder, so all that reads a checkpoint reads
this one too, and an artifact of it needs no GGUF file.
"""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from npu_engine.errors import LoadError
from npu_engine.weights.checkpoint import Checkpoint
from npu_engine.weights.gguf.architectures import ARCHITECTURES, describe
from npu_engine.weights.gguf.architectures.model import GgufModel
from npu_engine.weights.gguf.metadata import Metadata, UnsupportedError
from npu_engine.weights.gguf.names import find_originals
from npu_engine.weights.gguf.parts import read_parts
from npu_engine.weights.gguf.tensors import FLOATS
from npu_engine.weights.gguf.tokenizer.files import TokenizerFiles
from npu_engine.weights.model_files import ModelFiles

# In config.json, so that an artifact too is known to have come from a GGUF file.
ARCHITECTURE_KEY = "gguf_architecture"
_SAMPLING = {
    "temperature": "temp",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


class GgufCheckpoint(Checkpoint):
    def __init__(self, files: ModelFiles) -> None:
        self.name = files.name
        header = read_parts(files.gguf_files, files.name)
        with self._refusing("the metadata"):
            architecture = self._architecture(header.metadata)
            model = GgufModel(header, architecture)
            described = describe(model, architecture)
            self._tokenizer = TokenizerFiles(header.metadata, architecture, model.vocab_size)
            config = self._tokenizer.token_ids() | described.config
            self._originals = find_originals(architecture, described.modules, model.tensors, config)
            generation = _sampling(header.metadata) | {"eos_token_id": self._tokenizer.end_tokens}
        self._settings = described.settings | {
            "config.json": config | {ARCHITECTURE_KEY: architecture},
            "generation_config.json": generation,
            "tokenizer_config.json": self._tokenizer.config(described.chat_template),
        }
        self._temporary = tempfile.TemporaryDirectory(prefix="npuserve-gguf-")
        self._write(self._settings)
        super().__init__(files)

    @cached_property
    def folder(self) -> Path:
        with self._refusing("the tokenizer"):
            self._write({"tokenizer.json": self._tokenizer.tokenizer()})
        del self._tokenizer  # Its lists take tens of megabytes.
        return Path(self._temporary.name)

    def _setting(self, name: str) -> Path:
        return Path(self._temporary.name, name)

    @cached_property
    def tensor_files(self) -> dict[str, Path]:
        return {name: original.parts[0].path for name, original in self._originals.items()}

    def load(self, stored: str) -> Tensor:
        original = self._originals[stored]
        with self.reading(f"the tensor {stored} in {self.tensor_files[stored].name}"):
            return original.undo(*(part.load() for part in original.parts))

    def header(self, stored: str) -> Tensor:
        original = self._originals[stored]
        with self.reading(f"the tensor {stored} in {self.tensor_files[stored].name}"):
            return original.undo(*(part.header() for part in original.parts))

    def quantized_as(self, stored: str) -> str | None:
        types = (part.ggml_type for part in self._originals[stored].parts)
        return next((each.name for each in types if each not in FLOATS), None)

    def _architecture(self, metadata: Mapping[str, Any]) -> str:
        general = Metadata(metadata, "general.")
        architecture, kind = general.get("architecture", str), general.get("type", str, "model")
        if kind == "adapter":
            raise LoadError(
                f"{self.name} is an adapter and not a model; serve the base model, and give the "
                "PEFT folder that this was converted from to --lora-modules."
            )
        if kind == "mmproj" or architecture == "clip":
            raise LoadError(
                f"{self.name} is an mmproj file, which holds only a model's image or audio "
                "encoder; serve the language model's file for text, or the original for images."
            )
        if kind != "model":
            raise general.unsupported("type")
        if architecture not in ARCHITECTURES:
            raise LoadError(
                f"{self.name} has the architecture {architecture!r:.100}, which is not read from "
                f"GGUF; serve the original checkpoint, or a file of {', '.join(ARCHITECTURES)}."
            )
        Metadata(metadata, "prism.").refuse_unread()  # They say that the weights are rotated.
        return architecture

    def _write(self, files: Mapping[str, Any]) -> None:
        try:
            for name, content in files.items():
                self._setting(name).parent.mkdir(exist_ok=True)
                self._setting(name).write_text(json.dumps(content))
        except OSError as error:
            raise LoadError(
                f"Cannot unpack the settings of {self.name} in {tempfile.gettempdir()}: "
                f"{error.strerror}; make room there, or set TMPDIR."
            ) from error

    @contextmanager
    def _refusing(self, what: str) -> Iterator[None]:
        with self.reading(what):
            try:
                yield
            except UnsupportedError as error:
                raise LoadError(f"{self.name} {error}; serve the original checkpoint.") from error


def _sampling(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """What its generation_config.json recommended."""
    keys = Metadata(metadata, "general.sampling.")
    stated = {name: keys.get(key, float) for name, key in _SAMPLING.items() if key in keys}
    return stated | ({"top_k": keys.get("top_k", int)} if "top_k" in keys else {})

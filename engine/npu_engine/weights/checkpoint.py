"""Reads a model's config and tensors.

Only safetensors and JSON are read: nothing is unpickled, and no code of the model's is run.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor
from transformers import AutoConfig, PreTrainedConfig

from npu_engine.errors import LoadError
from npu_engine.weights.model_files import ModelFiles, reading
from npu_engine.weights.schemes.matrix import StoredMatrix
from npu_engine.weights.schemes.scheme import PLAIN_FP8, Scheme, UnsupportedSchemeError, read_scheme

MAX_LAYERS = 1024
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
_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E8M0": torch.float8_e8m0fnu,
    "I64": torch.int64,
    "I32": torch.int32,
    "I8": torch.int8,
    "U8": torch.uint8,
}
_FP8_DTYPES = (torch.float8_e4m3fn, torch.float8_e5m2)


class _Header(NamedTuple):
    path: Path
    dtype: str
    shape: list[int]
    values: Tensor | None  # If they are the shape of a packed matrix.


class Checkpoint:
    """Reads the config at once and the rest when first needed."""

    def __init__(self, files: ModelFiles) -> None:
        self.name, self.files = files.name, files
        self.raw_config = self.read_json(self._setting("config.json"))
        self.settings_read: dict[str, Any] = {"config.json": self.raw_config}
        self.rename: Callable[[str], str] = str  # From a stored tensor's name to another for it.

    @property
    def folder(self) -> Path:
        """It holds the settings and the tokenizer's files."""
        return self.files.folder

    def settings(self, name: str) -> Any:
        """Another JSON file's content, or None if there is no such file."""
        if name not in self.settings_read:
            path = self._setting(name)
            with self.reading(name):
                self.settings_read[name] = json.loads(path.read_bytes()) if path.exists() else None
        return self.settings_read[name]

    def _setting(self, name: str) -> Path:
        return self.files.setting(name)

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
    def scheme(self) -> Scheme | None:
        """How its config says that it is quantized."""
        config = self.raw_config
        modelopt = self.settings("hf_quant_config.json") or {}
        with self.reading("its quantization settings"):
            stated = {
                "quantization_config": config.get("quantization_config"),
                "text_config": (config.get("text_config") or {}).get("quantization_config"),
                "compression_config": config.get("compression_config"),
                "quantization": config.get("quantization"),  # MLX's
                "hf_quant_config.json": modelopt.get("quantization"),
            }
            schemes = []
            for place, settings in stated.items():
                try:
                    schemes += [read_scheme(settings)] if settings else []
                except UnsupportedSchemeError as error:
                    raise LoadError(
                        f"{self.name} is already quantized ({place} says {str(error)[:100]}), in a "
                        "way that is not supported; use GGUF, AWQ, GPTQ, compressed-tensors, FP8 "
                        "or MXFP4, or serve the original with --quantization."
                    ) from error
        return next(iter(schemes), None)

    @cached_property
    def tensor_files(self) -> dict[str, Path]:
        """A quantized matrix is one tensor here, and one in a module's folder is "folder/name"."""
        files = {name: header.path for name, header in self._headers.items()}
        for name, (_, parts) in self._quantized.items():
            for part in parts.values():
                files.pop(part, None)
            files[name] = self._headers[parts["codes"]].path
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
        """A quantized matrix comes as a `QuantizedTensor` if the kernels have its format."""
        if (stored := self.stored_name(name)) is None:
            raise LoadError(f"{self.name} lacks the tensor {name}; check that it is complete.")
        tensor = self.load(stored)
        return tensor.float() if tensor.dtype in _FP8_DTYPES else tensor

    def load(self, stored: str) -> Tensor:
        """One of `tensor_files`."""
        if stored not in self._quantized:
            return self._load(stored)
        parts = {role: self._load(name) for role, name in self._quantized[stored][1].items()}
        with self._using(stored):
            return self._matrix(stored).load(parts)

    def header(self, stored: str) -> Tensor:
        """What `load` would give, with a shape and no values."""
        return self._matrix(stored).header() if stored in self._quantized else self._header(stored)

    def quantized_as(self, stored: str) -> str | None:
        """The name of its format, for the log."""
        return (self.scheme or PLAIN_FP8).label if stored in self._quantized else None

    @cached_property
    def _quantized(self) -> dict[str, tuple[type[StoredMatrix], dict[str, str]]]:
        if self.scheme:
            return self.scheme.find(self._headers)
        found = PLAIN_FP8.find(self._headers)
        return {name: each for name, each in found.items() if "F8" in self._headers[name].dtype}

    def _matrix(self, stored: str) -> StoredMatrix:
        layout, parts = self._quantized[stored]
        headers = {role: self._header(name) for role, name in parts.items()}
        with self._using(stored):
            return layout(headers, self.scheme or PLAIN_FP8)

    @contextmanager
    def _using(self, stored: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, ArithmeticError, TypeError) as error:
            names = ", ".join(self._quantized[stored][1].values())
            cause = f"its {error.args[0]} are missing" if isinstance(error, KeyError) else error
            raise LoadError(
                f"Cannot use {names} of {self.name}: {cause}; check that config.json and the "
                "weights belong together."
            ) from error

    def _load(self, stored: str) -> Tensor:
        path = self._headers[stored].path
        # Opened for each tensor, so that the file's pages do not pile up in this process.
        with self.reading(path.name), safe_open(path, "pt") as file:
            tensor: Tensor = file.get_tensor(stored.rpartition("/")[2])
        return tensor

    def _header(self, stored: str) -> Tensor:
        _, dtype, shape, values = self._headers[stored]
        if dtype not in _DTYPES:
            raise LoadError(f"In {self.name}, {stored} is {dtype}, which is not supported.")
        return torch.empty(shape, dtype=_DTYPES[dtype], device="meta") if values is None else values

    @cached_property
    def _headers(self) -> dict[str, _Header]:
        headers = {}
        for path in self.files.weight_files:
            prefix = self._prefix_of(path)
            with self.reading(path.name), safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    part = file.get_slice(name)
                    is_shape = name.endswith("_shape") and part.get_shape() == [2]
                    values = file.get_tensor(name).clone() if is_shape else None
                    headers[prefix + name] = _Header(
                        path, part.get_dtype(), part.get_shape(), values
                    )
        return headers

    def _prefix_of(self, path: Path) -> str:
        return "" if path.parent == self.files.weight_files[0].parent else f"{path.parent.name}/"

    def fingerprint(self) -> object:
        """Changes whenever the settings or the weights do."""
        with self.reading("its weights"):
            return self.settings_read, self.files.fingerprint()

    def read_json(self, path: Path) -> dict[str, Any]:
        with self.reading(path.name):
            return dict(json.loads(path.read_bytes()))

    def reading(self, what: str) -> AbstractContextManager[None]:
        return reading(what, self.name)

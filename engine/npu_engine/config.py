"""How one model is compiled and served."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

from npu_engine.device.ops import PAGE
from npu_engine.errors import LoadError

Dtype = Literal["auto", "bfloat16", "float32"]
Quantization = Literal["int8", "int4"]

_LARGEST = {
    "max_model_len": 2**31 - 1,
    "max_num_seqs": 1024,
    "block_size": 32768,
    "num_kv_blocks": 2**31 - 1,
    "prefill_chunk_size": 8192,
    "max_loras": 1024,
    "max_lora_rank": 512,
}


@dataclass(frozen=True)
class ModelConfig:
    """The settings are named as the flags of `npuserve serve` are."""

    model: str | os.PathLike[str]  # A hub id or a folder.
    _: KW_ONLY
    name: str | None = None  # What requests call it; by default, `model` as it was given.
    dtype: Dtype = "auto"
    quantization: Quantization | None = None
    max_model_len: int | None = None
    max_num_seqs: int = 32
    block_size: int = 32
    num_kv_blocks: int | None = None
    prefill_chunk_size: int = 128
    enable_prefix_caching: bool = True
    speculative_ngram: bool = False
    enable_lora: bool = False
    max_loras: int = 8
    max_lora_rank: int = 16
    auto_truncate: bool = False
    output_hidden_states: bool = False
    output_attentions: bool = False

    def __post_init__(self) -> None:
        for field, largest in _LARGEST.items():
            value = getattr(self, field)
            if value is not None and not 1 <= value <= largest:
                raise LoadError(f"{_flag(field)} must be from 1 to {largest}, not {value}.")
        if self.block_size % PAGE:
            raise LoadError(f"--block-size must be a multiple of {PAGE}, not {self.block_size}.")
        for field, choices in (("dtype", Dtype), ("quantization", Quantization)):
            value = getattr(self, field)
            if value is not None and value not in get_args(choices):
                valid = ", ".join(get_args(choices))
                raise LoadError(f"{_flag(field)} must be one of {valid}, not {value!r}.")

    @property
    def served_name(self) -> str:
        return self.name or os.fspath(self.model)

    @property
    def float_format(self) -> Literal["bfloat16", "float32"]:
        """Of the KV cache, and of weights that are not quantized."""
        return "float32" if self.dtype == "float32" else "bfloat16"


def _flag(field: str) -> str:
    return "--" + field.replace("_", "-")

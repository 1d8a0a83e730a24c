"""How one model is compiled and served."""

import math
import os
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import torch

from npu_engine.device.formats import WeightFormat
from npu_engine.device.ops import PAGE
from npu_engine.errors import LoadError

NpuName = Literal["host", "atom", "rebel"]
DEVICE_COUNTS = (1, 2, 4, 8, 16, 32)
Dtype = Literal["auto", "bfloat16", "float32"]
Quantization = Literal["int8", "int4"]
KvCacheDtype = Literal["auto", "int8"]
ModelImpl = Literal["auto", "native", "transformers"]
GenerationConfig = Literal["auto", "vllm"]

_LARGEST = {
    "max_model_len": 2**31 - 1,
    "max_num_seqs": 1024,
    "block_size": 32768,
    "num_kv_blocks": 2**31 - 1,
    "prefill_chunk_size": 8192,
    "max_loras": 1024,
    "max_lora_rank": 512,
}


# What an artifact fixes. The others can change from one start to the next.
COMPILED_SETTINGS = (
    *("npu", "tensor_parallel_size", "dtype", "quantization", "max_model_len", "max_num_seqs"),
    *("block_size", "prefill_chunk_size", "enable_lora", "max_loras", "max_lora_rank"),
    *("output_hidden_states", "output_attentions", "model_impl"),
)


class Default(int):
    """A number that nobody stated, so that it gives way to a device's or an artifact's own."""


@dataclass(frozen=True)
class ModelConfig:
    """The settings are named as the flags of `npuserve serve` are."""

    model: str | os.PathLike[str]  # A hub id, a folder, a GGUF file or a compiled artifact.
    _: KW_ONLY
    name: str | None = None  # What requests call it; by default, `model` as it was given.
    revision: str | None = None  # A branch, tag or commit on the hub; by default, main.
    model_impl: ModelImpl = "auto"
    dtype: Dtype = "auto"
    quantization: Quantization | None = None
    max_model_len: int | None = None
    max_num_seqs: int = Default(32)
    block_size: int = Default(32)
    num_kv_blocks: int | None = None
    prefill_chunk_size: int = Default(128)
    enable_prefix_caching: bool = True
    prefix_cache_dir: str | os.PathLike[str] | None = None  # Keep the prefix cache on disk too.
    max_prefix_cache_gib: float = 10
    kv_cache_dtype: KvCacheDtype = "auto"  # auto: as `dtype`.
    speculative_ngram: bool = False
    speculative_model: str | os.PathLike[str] | None = None  # A small one, to draft tokens.
    enable_lora: bool = False
    max_loras: int = Default(8)
    max_lora_rank: int = Default(16)
    enable_prompt_embeds: bool = False
    auto_truncate: bool = False
    allow_control_tokens: bool = False
    chat_template: str | os.PathLike[str] | None = None  # A Jinja file, in place of its own.
    generation_config: GenerationConfig = "vllm"  # auto: sample as the checkpoint recommends.
    output_hidden_states: bool = False
    output_attentions: bool = False
    npu: NpuName | None = None  # By default an artifact's own, or else the host.
    tensor_parallel_size: int = Default(1)
    device: str | None = None  # As in "0,1 image=2": its NPU devices, and those of a program.
    lazy: bool = False  # It is loaded at its first request.
    idle_unload_seconds: float | None = None
    # Settings that are None or False on purpose, so that they do not give way to an artifact's.
    turned_off: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for field, largest in _LARGEST.items():
            value = getattr(self, field)
            if value is not None and not 1 <= value <= largest:
                raise LoadError(f"{flag(field)} must be from 1 to {largest}, not {value}.")
        if self.block_size % PAGE:
            raise LoadError(f"--block-size must be a multiple of {PAGE}, not {self.block_size}.")
        if (idle := self.idle_unload_seconds) is not None and not idle > 0:
            raise LoadError(f"--idle-unload-seconds must be positive, not {idle}.")
        if not 0 < (gib := self.max_prefix_cache_gib) < math.inf:
            raise LoadError(f"--max-prefix-cache-gib must be positive, not {gib}.")
        choices = {
            "model_impl": get_args(ModelImpl),
            "dtype": get_args(Dtype),
            "quantization": get_args(Quantization),
            "kv_cache_dtype": get_args(KvCacheDtype),
            "generation_config": get_args(GenerationConfig),
            "npu": get_args(NpuName),
            "tensor_parallel_size": DEVICE_COUNTS,
        }
        for field, valid in choices.items():
            if (value := getattr(self, field)) is not None and value not in valid:
                listed = ", ".join(map(str, valid))
                raise LoadError(f"{flag(field)} must be one of {listed}, not {value!r}.")

    def states(self, field: str) -> bool:
        value = getattr(self, field)
        is_set = value not in (None, False, "auto") and not isinstance(value, Default)
        return is_set or field in self.turned_off

    @property
    def compiled_settings(self) -> dict[str, Any]:
        settings = {field: getattr(self, field) for field in COMPILED_SETTINGS}
        return settings | {"npu": self.npu or "host", "dtype": self.float_format}

    @property
    def on_host(self) -> bool:
        return self.npu in (None, "host")

    @property
    def served_name(self) -> str:
        return self.name or os.fspath(self.model)

    @property
    def speculates(self) -> bool:
        return self.speculative_ngram or self.speculative_model is not None

    @property
    def float_format(self) -> Literal["bfloat16", "float32"]:
        """Of whatever is not quantized: weights, and the KV cache."""
        return "float32" if self.dtype == "float32" else "bfloat16"

    @property
    def float_dtype(self) -> torch.dtype:
        return torch.float32 if self.dtype == "float32" else torch.bfloat16

    @property
    def weight_format(self) -> WeightFormat:
        return self.quantization or self.float_format

    @property
    def kv_format(self) -> WeightFormat:
        """Of a decoder's KV pool."""
        return "int8" if self.kv_cache_dtype == "int8" else self.float_format


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")

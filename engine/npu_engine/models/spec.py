"""All that the generic decoder needs to know about a model. A family fills it in from a config."""

from dataclasses import dataclass

from torch import Tensor

from npu_engine.device.ops.attention import MAX_HEAD_DIM

_LARGEST = {
    **dict.fromkeys(("vocab_size", "width", "mlp_width", "context"), 1 << 24),
    **dict.fromkeys(("layers", "heads", "kv_heads"), 1024),
    "head_dim": MAX_HEAD_DIM,
}


@dataclass(frozen=True)
class Rope:
    frequencies: Tensor  # [rotated dimensions / 2]
    gain: float = 1.0


@dataclass(frozen=True, kw_only=True)
class DecoderSpec:
    context: int
    vocab_size: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp_width: int
    activation: str
    norm_eps: float
    rope: Rope
    tied_head: bool
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False

    def __post_init__(self) -> None:
        for name, largest in _LARGEST.items():
            if not 1 <= getattr(self, name) <= largest:
                raise ValueError(f"{name} must be from 1 to {largest}, not {getattr(self, name)}")
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.heads} heads cannot share {self.kv_heads} KV heads evenly")

"""All that the generic networks need to know about a model. A family fills it in from a config."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from npu_engine.device.ops.attention import MAX_HEAD_DIM

MAX_LAYERS = 1024
_LARGEST = {
    **dict.fromkeys(("vocab_size", "width", "mlp_width", "context"), 1 << 24),
    **dict.fromkeys(("heads", "kv_heads"), 1024),
    "head_dim": MAX_HEAD_DIM,
}

# Where a layer's norms stand, for a branch f and a norm n:
#   input     x + f(n(x))
#   output    x + n(f(x))
#   both      x + n(f(n(x)))
#   sum       n(x + f(x))
#   parallel  x + attention(n(x)) + mlp(n(x)), with one norm
NormPlace = Literal["input", "output", "both", "sum", "parallel"]


@dataclass(frozen=True, eq=False)
class Rope:
    frequencies: Tensor  # [rotated dimensions / 2]
    gain: float = 1.0


@dataclass(frozen=True)
class NormSpec:
    eps: float
    centered: bool = False  # Layer norm, with a bias, and not RMS norm.
    offset: float = 0.0  # Added to the stored weight.


@dataclass(frozen=True)
class LayerSpec:
    """What may differ from one layer to the next."""

    scale: float  # Of attention scores.
    rope: Rope | None
    window: int | None = None
    # Heads whose weights are an output: those of its cross-attention, if it has any.
    watched_heads: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class ExpertsSpec:
    layers: Collection[int]
    count: int
    chosen: int
    width: int
    normalize: bool
    bias: bool = False
    shared_width: int = 0  # Of one more expert, which every token uses.
    limit: float = 0.0  # These two are for gpt-oss's clamped unit.
    alpha: float = 0.0


@dataclass(frozen=True)
class DenseSpec:
    """One layer of an encoder's head, with the checkpoint's names for its parts."""

    source: str
    columns: int
    activation: str = "identity"
    norm_source: str | None = None
    bias: bool = True
    tied: bool = False  # To the embedding table.


@dataclass(frozen=True, kw_only=True)
class WaveformSpec:
    """The convolutions that turn samples into frames, and the one that gives them positions."""

    channels: Sequence[int]
    kernels: Sequence[int]
    strides: Sequence[int]
    bias: bool
    norm_each_frame: bool  # After every convolution; or else over time, after the first alone.
    position_kernel: int
    position_groups: int

    @property
    def hop(self) -> int:
        return math.prod(self.strides)

    def samples_for(self, frames: int) -> int:
        for kernel, stride in zip(self.kernels[::-1], self.strides[::-1], strict=True):
            frames = (frames - 1) * stride + kernel
        return frames


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """One stack of layers, with what comes before and after it."""

    context: int
    vocab_size: int
    width: int
    layers: Sequence[LayerSpec]
    heads: int
    kv_heads: int
    head_dim: int
    mlp_width: int
    activation: str
    norm: NormSpec
    tied_head: bool = False
    causal: bool = True
    norm_place: NormPlace = "input"
    final_norm: bool = True
    qk_norm: bool = False
    gated_mlp: bool = True
    experts: ExpertsSpec | None = None
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    head_bias: bool = False
    float32_head: bool = False
    sinks: bool = False
    attention_softcap: float = 0.0
    logit_softcap: float = 0.0
    embedding_scale: float = 1.0
    embedding_width: int | None = None  # If it is not `width`, projections join the two.
    learned_positions: int = 0
    segment_types: int = 0
    embedding_norm: bool = False
    distance_reach: int = 0  # If not 0, scores have a bias by distance, the same from here on.

    # For a decoder that takes images.
    joint: bool = False  # Whether some of a prompt's tokens attend to later ones.
    rotary_axes: Sequence[int] = ()  # For each frequency: 0 for time, 1 for height, 2 for width.

    # For a forecaster: the width of the vectors that stand in for tokens, and for each static
    # category its count of values and their width.
    features: int = 0
    categories: Sequence[tuple[int, int]] = ()

    # For a decoder that attends to an encoder.
    encoder: "ModelSpec | None" = None
    first_timestamp: int = 0  # If not 0, the tokens from here on are a transcript's times.

    # For an encoder: what it takes, if not tokens, and what it gives besides its last states.
    mel_bins: int = 0
    waveform: WaveformSpec | None = None
    readout: Sequence[DenseSpec] = ()
    keeps_states: bool = False

    def __post_init__(self) -> None:
        for name, largest in _LARGEST.items():
            if not 1 <= getattr(self, name) <= largest:
                raise ValueError(f"{name} must be from 1 to {largest}, not {getattr(self, name)}")
        if not self.layers:
            raise ValueError("it has no layers")
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.heads} heads cannot share {self.kv_heads} KV heads evenly")

    def window_of(self, layer: LayerSpec) -> int:
        """0 for none. A window that covers the whole context is none."""
        return layer.window if layer.window and layer.window < self.context else 0

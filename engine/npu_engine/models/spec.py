"""What the generic networks need to know of a model. A family fills it in from a config.

A stack is an embedding and then layers. A layer is a mixer, which moves information between
positions, and a feed-forward part. Each part has its own sizes, so layers may differ freely.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from torch import Tensor

from npu_engine.device.ops.attention import MAX_HEAD_DIM

# Where a layer's norms stand, for a branch f and a norm n:
#   pre       x + f(n(x))
#   output    x + n(f(x))
#   sandwich  x + n(f(n(x)))
#   post      n(x + f(x))
#   parallel  x + attention(n(x)) + mlp(n(x)), with one norm
NormPlace = Literal["pre", "output", "sandwich", "post", "parallel"]


def _check_sizes(largest: int = 1 << 24, **sizes: int) -> None:
    for name, size in sizes.items():
        if not 1 <= size <= largest:
            raise ValueError(f"{name} must be from 1 to {largest}, not {size}")


@dataclass(frozen=True, eq=False)
class Rope:
    frequencies: Tensor  # [rotated dimensions / 2]
    attention_factor: float = 1.0


@dataclass(frozen=True, eq=False)
class Disentangled:
    """DeBERTa's attention: each bucket of distances has a key and a query that tokens meet."""

    buckets: Tensor  # [2 * reach + 1], by how far the key lies after the query.
    num_buckets: int
    has_keys: bool
    has_queries: bool


@dataclass(frozen=True)
class NormSpec:
    eps: float
    centered: bool = False  # Layer norm, and not RMS norm.
    offset: float = 0.0  # Added to the stored weight.
    bias: bool = True  # Only a centered one can have it.


@dataclass(frozen=True, kw_only=True)
class AttentionSpec:
    heads: int
    kv_heads: int
    head_dim: int
    scale: float  # Of the scores.
    rope: Rope | None = None
    disentangled: Disentangled | None = None
    window: int | None = None  # With the token itself. If not causal, it sees as far ahead.
    qkv_bias: bool = False
    output_bias: bool = False
    qk_norm: bool = False
    sinks: bool = False
    softcap: float = 0.0
    output_heads: Sequence[int] = ()  # Those whose attention weights are an output.

    def __post_init__(self) -> None:
        _check_sizes(1024, heads=self.heads, kv_heads=self.kv_heads)
        _check_sizes(MAX_HEAD_DIM, head_dim=self.head_dim)
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.heads} heads cannot share {self.kv_heads} KV heads evenly")


def multi_head(width: int, heads: int, bias: bool = True) -> AttentionSpec:
    """The original form: the heads divide the width, and each has keys and values of its own."""
    dim = width // heads
    return AttentionSpec(
        heads=heads, kv_heads=heads, head_dim=dim, scale=dim**-0.5, qkv_bias=bias, output_bias=bias
    )


@dataclass(frozen=True)
class MlpSpec:
    width: int
    activation: str
    gated: bool = False
    bias: bool = False
    down_bias: bool = False  # Even without `bias`.

    def __post_init__(self) -> None:
        _check_sizes(mlp_width=self.width)


@dataclass(frozen=True, kw_only=True)
class ExpertsSpec:
    num_experts: int
    top_k: int
    expert: MlpSpec  # Always gated.
    normalize: bool
    shared: MlpSpec | None = None  # One more expert, which every token uses.
    limit: float = 0.0  # These two are for gpt-oss's clamped unit.
    alpha: float = 0.0

    @property
    def width(self) -> int:
        return self.top_k * self.expert.width


@dataclass(frozen=True)
class LayerSpec:
    mixer: AttentionSpec
    feed_forward: MlpSpec | ExpertsSpec
    norm_place: NormPlace = "pre"
    cross: AttentionSpec | None = None  # To an encoder's output.
    input_is_normed: bool = False  # Already, so that the mixer has no norm before it.

    def with_mixer(self, **changes: Any) -> Self:
        return replace(self, mixer=replace(self.mixer, **changes))


@dataclass(frozen=True)
class TokenEmbedSpec:
    vocab_size: int
    scale: float = 1.0
    narrow_width: int | None = None  # If the table is narrower than the layers, as OPT's may be.
    learned_positions: int = 0
    segment_types: int = 0
    has_norm: bool = False

    def __post_init__(self) -> None:
        _check_sizes(vocab_size=self.vocab_size)


@dataclass(frozen=True)
class FeatureEmbedSpec:
    """Vectors of features stand in for tokens."""

    features: int
    learned_positions: int


@dataclass(frozen=True)
class PatchEmbedSpec:
    """Runs of a series' values stand in for tokens, each followed by which were observed."""

    size: int
    stride: int
    mlp: MlpSpec

    def __post_init__(self) -> None:
        _check_sizes(input_patch_size=self.size, input_patch_stride=self.stride)


@dataclass(frozen=True)
class SpectrogramEmbedSpec:
    mel_bins: int


@dataclass(frozen=True, kw_only=True)
class WaveformEmbedSpec:
    """The convolutions that turn samples into frames, and the one that gives them positions."""

    channels: Sequence[int]
    kernels: Sequence[int]
    strides: Sequence[int]
    bias: bool
    norm_each_frame: bool  # After every convolution; or else over time, after the first alone.
    position_kernel: int
    position_groups: int
    has_norm: bool

    @property
    def hop(self) -> int:
        return math.prod(self.strides)

    def samples_for(self, frames: int) -> int:
        for kernel, stride in zip(self.kernels[::-1], self.strides[::-1], strict=True):
            frames = (frames - 1) * stride + kernel
        return frames


EmbedSpec = (
    TokenEmbedSpec | FeatureEmbedSpec | PatchEmbedSpec | SpectrogramEmbedSpec | WaveformEmbedSpec
)


@dataclass(frozen=True)
class HeadSpec:
    """A decoder's last linear layer."""

    outputs: int
    tied: bool = False  # To the embedding table.
    bias: bool = False
    float32: bool = False  # Whatever format the other weights have.
    softcap: float = 0.0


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
class StackSpec:
    """By itself, it describes an encoder."""

    context: int
    width: int
    embed: EmbedSpec
    layers: Sequence[LayerSpec]
    norm: NormSpec
    final_norm: bool = True
    causal: bool = False
    max_relative_distance: int = (
        0  # If not 0, scores have a bias by distance, the same from here on.
    )

    def __post_init__(self) -> None:
        _check_sizes(width=self.width, context=self.context)
        self._check_layers()

    def _check_layers(self) -> None:
        if not self.layers:
            raise ValueError("it has no layers")

    @property
    def tokens(self) -> TokenEmbedSpec:
        """Of a stack that takes tokens."""
        assert isinstance(self.embed, TokenEmbedSpec)
        return self.embed

    @property
    def row_bytes(self) -> int:
        """About what one row's activations take at once."""
        mixer = self.layers[0].mixer
        biases = 2 * mixer.heads * mixer.disentangled.num_buckets if mixer.disentangled else 0
        return 4 * (max(biases, *(n.feed_forward.width for n in self.layers)) + 4 * self.width)

    @property
    def longest_window(self) -> int:
        return max(self.window_of(layer.mixer) for layer in self.layers)

    def window_of(self, attention: AttentionSpec) -> int:
        """0 for none. A window that covers the whole context is none."""
        return attention.window if attention.window and attention.window < self.context else 0

    def with_layers(self, change: Callable[[int, LayerSpec], LayerSpec]) -> Self:
        return replace(self, layers=[change(*numbered) for numbered in enumerate(self.layers)])


@dataclass(frozen=True, kw_only=True)
class DecoderSpec(StackSpec):
    head: HeadSpec
    encoder: StackSpec | None = None
    embedding_width: int | None = None  # Of what its layers are given, if that is not `width`.
    causal: bool = True
    # For one that takes images: whether some of a prompt's tokens attend to later ones, and for
    # each rotary frequency whether it follows time (0), height (1) or width (2).
    has_bidirectional_ranges: bool = False
    rope_axes: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class ForecasterSpec(DecoderSpec):
    categories: Sequence[tuple[int, int]]  # Of each static one: its count of values, and a width.


@dataclass(frozen=True, kw_only=True)
class QuantileForecasterSpec(DecoderSpec):
    """Its decoder takes one token, and its head gives every quantile of every step."""

    encoder: StackSpec
    history: int  # The most values that it is given.
    steps: int
    quantiles: Sequence[float]
    start_token: int
    has_register: bool  # One more token, after the patches.

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_sizes(context_length=self.history, prediction_length=self.steps)

    @property
    def patches(self) -> PatchEmbedSpec:
        assert isinstance(self.encoder.embed, PatchEmbedSpec)
        return self.encoder.embed

"""What encoders and decoders have in common: token embeddings, and a stack of layers."""

from functools import cached_property
from typing import TYPE_CHECKING, cast

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.attention import Attention, CrossAttention, Step
from npu_engine.models.feed_forward import Affine, Experts, Mlp
from npu_engine.models.layers import Embedding, Linear, RotaryAngles, norm_if
from npu_engine.models.spec import ModelSpec

if TYPE_CHECKING:
    from npu_engine.models.towers.tower import Tower


class Network(nn.Module):
    """A whole model. Its parts are traced apart, and joined into programs by their names."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.tower: Tower | None = None

    @cached_property
    def linears(self) -> dict[str, Linear]:
        return {name: each for name, each in self.named_modules() if isinstance(each, Linear)}


class Layer(nn.Module):
    def __init__(self, spec: ModelSpec, index: int) -> None:
        super().__init__()
        self.norm_place = place = spec.norm_place
        is_sparse = spec.experts is not None and index in spec.experts.layers
        self.attention_norm = norm_if(place != "output", spec.width, spec.norm)
        self.attention = Attention(spec, spec.layers[index])
        self.attention_output_norm = norm_if(place in ("output", "both"), spec.width, spec.norm)
        self.cross_norm = norm_if(spec.encoder is not None, spec.width, spec.norm)
        self.cross = spec.encoder and CrossAttention(spec, spec.layers[index], spec.encoder)
        self.mlp_norm = norm_if(place not in ("output", "parallel"), spec.width, spec.norm)
        self.mlp = (
            Experts(spec, spec.experts) if spec.experts and is_sparse else Mlp(spec, spec.mlp_width)
        )
        self.mlp_output_norm = norm_if(place in ("output", "both"), spec.width, spec.norm)

    def forward(self, x: Tensor, step: Step) -> Tensor:
        if self.norm_place == "parallel":
            normed = self.attention_norm(x)
            x = x + self.mlp(normed, step.adapters) + self.attention(normed, step)
        elif self.norm_place == "sum":
            x = self.attention_norm(x + self.attention(x, step))
            x = self.cross_norm(x + self.cross(x, step)) if self.cross else x
            x = self.mlp_norm(x + self.mlp(x, step.adapters))
        else:
            x = x + self.attention_output_norm(self.attention(self.attention_norm(x), step))
            x = x + self.cross(self.cross_norm(x), step) if self.cross else x
            x = x + self.mlp_output_norm(self.mlp(self.mlp_norm(x), step.adapters))
        return cast(Tensor, x)


class Embed(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        narrow = spec.embedding_width
        self.table = Embedding(spec.vocab_size, narrow or spec.width, spec.embedding_scale)
        self.widen = Linear(narrow, spec.width) if narrow else None
        self.positions = (
            Embedding(spec.learned_positions, spec.width) if spec.learned_positions else None
        )
        self.types = Embedding(spec.segment_types, spec.width) if spec.segment_types else None
        self.norm = norm_if(spec.embedding_norm, spec.width, spec.norm)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        adapters: Tensor | None = None,
        types: Tensor | None = None,
    ) -> Tensor:
        x: Tensor = self.table(tokens)
        x = self.widen(x, adapters) if self.widen else x
        if self.types:
            x = x + self.types(types)
        if self.positions:
            x = x + self.positions(positions)
        return cast(Tensor, self.norm(x))


class Body(nn.Module):
    """Embeddings to hidden states, both [batch, tokens, width]."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.ropes = list({layer.rope: None for layer in spec.layers if layer.rope})
        self.angles = nn.ModuleList(RotaryAngles(rope) for rope in self.ropes)
        self.layers = nn.ModuleList(Layer(spec, index) for index in range(len(spec.layers)))
        self.norm = norm_if(spec.final_norm, spec.width, spec.norm)
        reach = spec.distance_reach
        self.distance_bias = Affine(spec.heads, 2 * reach + 1, bias=False) if reach else None
        # The names of what it returns after the hidden states: each layer's input, and weights.
        self.states = [f"state.{n}" for n in range(len(spec.layers) if spec.keeps_states else 0)]
        self.weights = [f"weights.{n}" for n, each in enumerate(spec.layers) if each.watched_heads]

    def forward(
        self,
        embeddings: Tensor,
        positions: Tensor,
        adapters: Tensor | None = None,
        horizons: Tensor | None = None,
        source_ends: Tensor | None = None,
        watched: Tensor | None = None,
        given_angles: Tensor | None = None,
        **tables: Tensor,
    ) -> tuple[Tensor, ...]:
        angles = {
            rope: of(positions) if given_angles is None else given_angles
            for rope, of in zip(self.ropes, self.angles, strict=True)
        }
        bias = self.distance_bias.weight if self.distance_bias else None
        step = Step(positions, adapters, horizons, source_ends, watched, tables, angles, bias)
        x, states = embeddings, []
        for layer in self.layers:
            if self.states:
                states.append(ops.activate(x, "identity", None))  # A copy, for a name of its own.
            x = layer(x, step)
        return self.norm(x), *states, *step.attention_weights

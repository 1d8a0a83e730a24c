"""What encoders and decoders have in common: an embedding, and a stack of layers."""

from functools import cached_property, partial
from typing import cast

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.attention import Attention, AttentionBase, AttentionMetadata, CrossAttention
from npu_engine.models.embeddings import create_embed
from npu_engine.models.feed_forward import Affine, Experts, Mlp
from npu_engine.models.layers import Linear, RotaryAngles, norm_if
from npu_engine.models.spec import ExpertsSpec, LayerSpec, StackSpec
from npu_engine.models.towers.tower import Tower

ATTENTION_WEIGHTS = "weights."  # The name prefix of those outputs, one for each layer.


class Network(nn.Module):
    """A whole model. Its parts are traced apart, and joined into programs by their names."""

    takes_adapters = False

    def __init__(self) -> None:
        super().__init__()
        self.tower: Tower | None = None

    @cached_property
    def layers(self) -> list[nn.Module]:
        return [each for each in self.modules() if isinstance(each, Layer)]

    @cached_property
    def linears(self) -> dict[str, Linear]:
        return {name: each for name, each in self.named_modules() if isinstance(each, Linear)}


class Stack(Network):
    """An embedding and a body of layers: the common part of encoders and decoders."""

    def __init__(self, spec: StackSpec, encoder: StackSpec | None, keeps_states: bool) -> None:
        super().__init__()
        self.spec = spec
        self.embed = create_embed(spec)
        self.body = Body(spec, encoder, keeps_states)


class Layer(nn.Module):
    def __init__(self, spec: LayerSpec, stack: StackSpec, encoder: StackSpec | None) -> None:
        super().__init__()
        self.norm_place = place = spec.norm_place
        norm, feed_forward = partial(norm_if, width=stack.width, spec=stack.norm), spec.feed_forward
        self.attention_norm = norm(place != "output" and not spec.input_is_normed)
        self.attention = Attention(spec.mixer, stack)
        self.attention_output_norm = norm(place in ("output", "sandwich"))
        self.cross_norm = norm(spec.cross is not None)
        self.cross = spec.cross and encoder and CrossAttention(spec.cross, stack, encoder)
        self.mlp_norm = norm(place not in ("output", "parallel"))
        self.mlp = (
            Experts(feed_forward, stack.width)
            if isinstance(feed_forward, ExpertsSpec)
            else Mlp(feed_forward, stack.width)
        )
        self.mlp_output_norm = norm(place in ("output", "sandwich"))

    def forward(self, x: Tensor, metadata: AttentionMetadata) -> Tensor:
        if self.norm_place == "parallel":
            normed = self.attention_norm(x)
            x = x + self.mlp(normed, metadata.adapters) + self.attention(normed, metadata)
        elif self.norm_place == "post":
            x = self.attention_norm(x + self.attention(x, metadata))
            x = self.cross_norm(x + self.cross(x, metadata)) if self.cross else x
            x = self.mlp_norm(x + self.mlp(x, metadata.adapters))
        else:
            x = x + self.attention_output_norm(self.attention(self.attention_norm(x), metadata))
            x = x + self.cross(self.cross_norm(x), metadata) if self.cross else x
            x = x + self.mlp_output_norm(self.mlp(self.mlp_norm(x), metadata.adapters))
        return cast(Tensor, x)


class Body(nn.Module):
    """Embeddings to hidden states, both [batch, tokens, width]."""

    def __init__(self, spec: StackSpec, encoder: StackSpec | None, keeps_states: bool) -> None:
        super().__init__()
        self.ropes = list({layer.mixer.rope: None for layer in spec.layers if layer.mixer.rope})
        self.angles = nn.ModuleList(RotaryAngles(rope) for rope in self.ropes)
        self.layers = nn.ModuleList(Layer(layer, spec, encoder) for layer in spec.layers)
        self.norm = norm_if(spec.final_norm, spec.width, spec.norm)
        heads, reach = spec.layers[0].mixer.heads, spec.max_relative_distance
        self.distance_bias = Affine(heads, 2 * reach + 1, bias=False) if reach else None
        self.attentions = [each for each in self.modules() if isinstance(each, AttentionBase)]
        # The names of what it returns after the hidden states: each layer's input, and weights.
        self.states = [f"state.{n}" for n in range(len(spec.layers) if keeps_states else 0)]
        num_weights = sum(bool(each.spec.output_heads) for each in self.attentions)
        self.weights = [f"{ATTENTION_WEIGHTS}{n}" for n in range(num_weights)]

    def forward(
        self,
        embeddings: Tensor,
        positions: Tensor,
        adapters: Tensor | None = None,
        kv_end: Tensor | None = None,
        encoder_end: Tensor | None = None,
        wants_weights: Tensor | None = None,
        rope_angles: Tensor | None = None,
        window_end: Tensor | None = None,
        key_bias: Tensor | None = None,
        **tables: Tensor,
    ) -> tuple[Tensor, ...]:
        angles = {
            rope: of(positions) if rope_angles is None else rope_angles
            for rope, of in zip(self.ropes, self.angles, strict=True)
        }
        bias = self.distance_bias.weight if self.distance_bias else None
        metadata = AttentionMetadata(
            positions,
            adapters,
            kv_end,
            encoder_end,
            wants_weights,
            tables,
            angles,
            bias,
            window_end=window_end,
            key_bias=key_bias,
        )
        x, states = embeddings, []
        for layer in self.layers:
            if self.states:
                states.append(ops.activate(x, "identity", None))  # A copy, for a name of its own.
            x = layer(x, metadata)
        return self.norm(x), *states, *metadata.attention_weights

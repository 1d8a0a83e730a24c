"""The generic decoder. Its three parts are traced apart, and joined into programs by name."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.layers import Embedding, Linear, RmsNorm, RotaryAngles
from npu_engine.models.spec import DecoderSpec

MAX_TOP_LOGPROBS = 20


@dataclass(frozen=True)
class Place:
    """Where a step's tokens stand in their sequences, and where those lie in the cache."""

    positions: Tensor  # [batch, tokens]
    block_table: Tensor  # [batch, blocks]
    angles: Tensor  # [batch, tokens, rotated dimensions]


class Attention(nn.Module):
    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        self.head_dim = spec.head_dim
        self.query = Linear(spec.width, spec.heads * spec.head_dim, spec.qkv_bias)
        self.key = Linear(spec.width, spec.kv_heads * spec.head_dim, spec.qkv_bias)
        self.value = Linear(spec.width, spec.kv_heads * spec.head_dim, spec.qkv_bias)
        self.output = Linear(spec.heads * spec.head_dim, spec.width, spec.output_bias)
        # Only a name: the cache is sized when the programs are loaded.
        self.cache = nn.Buffer(torch.empty(0, device="meta"))

    def forward(self, x: Tensor, place: Place) -> Tensor:
        queries, keys, values = self.query(x), self.key(x), self.value(x)
        queries = ops.rotary(queries, place.angles, self.head_dim)
        keys = ops.rotary(keys, place.angles, self.head_dim)
        where = (place.positions, place.block_table, self.head_dim)
        ops.cache_update(self.cache, keys, values, *where)
        mixed: Tensor = self.output(ops.attention(queries, self.cache, *where, self.head_dim**-0.5))
        return mixed


class Mlp(nn.Module):
    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        self.activation = spec.activation
        self.gate = Linear(spec.width, spec.mlp_width, spec.mlp_bias)
        self.up = Linear(spec.width, spec.mlp_width, spec.mlp_bias)
        self.down = Linear(spec.mlp_width, spec.width, spec.mlp_bias)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(ops.activate(self.gate(x), self.activation, self.up(x)))
        return result


class Layer(nn.Module):
    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        self.attention_norm = RmsNorm(spec.width, spec.norm_eps)
        self.attention = Attention(spec)
        self.mlp_norm = RmsNorm(spec.width, spec.norm_eps)
        self.mlp = Mlp(spec)

    def forward(self, x: Tensor, place: Place) -> Tensor:
        x = x + self.attention(self.attention_norm(x), place)
        result: Tensor = x + self.mlp(self.mlp_norm(x))
        return result


class Embed(nn.Module):
    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        self.table = Embedding(spec.vocab_size, spec.width)

    def forward(self, tokens: Tensor) -> Tensor:
        embeddings: Tensor = self.table(tokens)
        return embeddings


class Body(nn.Module):
    """Embeddings to hidden states, both [batch, tokens, width]."""

    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        self.angles = RotaryAngles(spec.rope)
        self.layers = nn.ModuleList(Layer(spec) for _ in range(spec.layers))
        self.norm = RmsNorm(spec.width, spec.norm_eps)

    def forward(self, embeddings: Tensor, positions: Tensor, block_table: Tensor) -> Tensor:
        place = Place(positions, block_table, self.angles(positions))
        x = embeddings
        for layer in self.layers:
            x = layer(x, place)
        hidden: Tensor = self.norm(x)
        return hidden


class Head(nn.Module):
    """Any rows of hidden states to their next tokens and logprobs."""

    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        self.logits = Linear(spec.width, spec.vocab_size)
        self.top_count = min(MAX_TOP_LOGPROBS, spec.vocab_size)

    def forward(self, hidden: Tensor, scored: Tensor, **sampling: Tensor) -> tuple[Tensor, ...]:
        logits = self.logits(hidden)
        tokens, sound = ops.sample(logits, **sampling)
        return logits, tokens, sound, *ops.logprobs(logits, tokens, scored, self.top_count)


class Decoder(nn.Module):
    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        self.spec = spec
        self.embed = Embed(spec)
        self.body = Body(spec)
        self.head = Head(spec)
        if spec.tied_head:
            self.head.logits.weight = self.embed.table.weight

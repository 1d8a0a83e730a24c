"""What an architecture is given, what it returns, and the keys that all of them share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from npu_engine.weights.checkpoint import MAX_LAYERS
from npu_engine.weights.gguf.header import Header
from npu_engine.weights.gguf.metadata import Metadata
from npu_engine.weights.gguf.names import Config, Module

_LAYER = re.compile(r"blk\.(\d{1,9})\.")
_TABLE = "token_embd.weight"


@dataclass
class Description:
    """The checkpoint that a file was converted from."""

    config: Config
    modules: Sequence[Module]
    settings: dict[str, Any] = field(default_factory=dict)  # Its other JSON files, by path.
    chat_template: str | None = None  # In place of the file's.


class GgufModel:
    def __init__(self, header: Header, architecture: str) -> None:
        self.keys = Metadata(header.metadata, f"{architecture}.")
        self.tokenizer_model = header.metadata.get("tokenizer.ggml.model")
        self.templates = Metadata(header.metadata, "tokenizer.chat_template.")
        self.tensors = dict(header.tensors)
        self.blocks = self.keys.size("block_count")
        # The last blocks may only draft tokens for speculative decoding.
        self.layers = self.blocks - self.keys.size("nextn_predict_layers", 0, least=0)
        if not 0 < self.layers <= self.blocks <= MAX_LAYERS:
            raise self.keys.invalid("block_count", f"leaves {self.layers} layers")
        numbers = {name: int(found[1]) for name in self.tensors if (found := _LAYER.match(name))}
        if missing := {*range(self.layers)} - {*numbers.values()}:
            raise self.keys.invalid("block_count", f"counts blk.{min(missing)}, which is missing")
        for name, number in numbers.items():
            if self.layers <= number < self.blocks:
                del self.tensors[name]
        self.width = self.keys.size("embedding_length")
        self.heads = self.keys.size("attention.head_count")
        self.check_size(_TABLE, -1, "embedding_length", self.width)
        self.vocab_size = self.shape(_TABLE)[0]

    def has(self, name: str) -> bool:
        """Whether any layer has this tensor."""
        return any(f"blk.{layer}.{name}" in self.tensors for layer in range(self.layers))

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self.tensors:
            raise ValueError(f"it lacks the tensor {name}")
        return self.tensors[name].shape

    def check_size(self, name: str, axis: int, key: str, *sizes: int) -> None:
        """Tensors that are there bound the sizes, so that nothing huge is built from a key."""
        for each in {name.format(layer) for layer in range(self.layers)} & self.tensors.keys():
            if (shape := self.shape(each))[axis] not in sizes:
                raise self.keys.invalid(key, f"contradicts {each}, whose shape is {list(shape)}")

    def take_factors(self, name: str, count: int) -> list[float]:
        """A tensor that the original had in its config."""
        if (shape := self.shape(name)) != (count,):
            raise ValueError(f"{name} has the shape {list(shape)}, and not [{count}]")
        factors = self.tensors.pop(name).load()
        if not (factors.isfinite() & (factors > 0)).all():
            raise ValueError(f"{name} is not all positive numbers")
        return factors.tolist()

    def sizes(self, model_type: str, architecture: str) -> Config:
        """Under the names that most of transformers' configs give them."""
        self.keys.ignore("vocab_size")  # The table's rows count.
        return {
            "model_type": model_type,
            "architectures": [architecture],
            "vocab_size": self.vocab_size,
            "hidden_size": self.width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "max_position_embeddings": self.keys.size("context_length"),
        }

    def mlp_width(self) -> int:
        """A model that has only experts need not state it."""
        least = int(self.has("ffn_down.weight"))
        width = self.keys.size("feed_forward_length", 0, least)
        self.check_size("blk.{}.ffn_down.weight", -1, "feed_forward_length", width)
        return width

    def head_dim(self) -> int:
        size = self.keys.size("attention.key_length", self.width // self.heads)
        self.keys.allow("attention.value_length", size)
        key = "attention.key_length" if "attention.key_length" in self.keys else "embedding_length"
        self.check_size("blk.{}.attn_output.weight", -1, key, self.heads * size)
        return size

    def kv_heads(self) -> int:
        count = self.keys.size("attention.head_count_kv", self.heads)
        if self.heads % count:
            raise self.keys.invalid("attention.head_count_kv", f"does not divide {self.heads}")
        return count

    def experts(self) -> tuple[int, int]:
        """How many there are, and how many a token uses. A dense model has none."""
        count = self.keys.size("expert_count", 0, least=0)
        used = self.keys.size("expert_used_count", 0, least=min(count, 1))
        if used > count:
            raise self.keys.invalid("expert_used_count", f"is {used}, of {count} experts")
        self.check_size("blk.{}.ffn_down_exps.weight", 0, "expert_count", count)
        return count, used

    def flags(self, key: str) -> list[bool]:
        """One for each layer."""
        return self.keys.array(key, bool, self.blocks)[: self.layers]

    def window_types(self, period: int) -> list[str]:
        """transformers' `layer_types`. Unless the file says, the last of each `period` is full."""
        key = "attention.sliding_window_pattern"
        if self.keys.is_array(key):
            slides = self.flags(key)
        else:
            period = self.keys.size(key, period)
            slides = [(layer + 1) % period != 0 for layer in range(self.layers)]
        return ["sliding_attention" if each else "full_attention" for each in slides]

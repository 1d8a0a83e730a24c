"""What a model family states: how to read its config, and what it calls each weight."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Literal, TypeVar

from torch import Tensor

from npu_engine.errors import LoadError
from npu_engine.models.spec import DecoderSpec, DenseSpec, StackSpec
from npu_engine.models.towers.vision import Vision
from npu_engine.weights.checkpoint import Checkpoint

_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}

T = TypeVar("T")
Pipeline = Literal[
    "generate",
    "generate_traced",
    "generate_from_images",
    "seq2seq",
    "encode_text",
    "encode_media",
    "states",
    "detect",
    "depth",
    "diffusion",
    "whisper",
    "ctc",
    "forecast",
    "forecast_quantiles",
]
HeadInput = Literal["cls", "mean", "last", "last_unpadded"]

# Takes the checkpoint, the module's name there, "weight" or "bias", and the spec.
Reader = Callable[[Checkpoint, str, str, StackSpec], Tensor]


@dataclass(frozen=True)
class Family:
    # Takes the config, and the context that the model is compiled for. None if it is all a tower.
    describe: Callable[[Any, int], StackSpec] | None
    # The network's module -> the checkpoint's; "{}" stands for a layer's number. Linear layers
    # with the same name there are fused, and take its rows in the network's order.
    modules: Mapping[str, str]
    # For the modules that are not simply stored under that name. A head's go by their source.
    readers: Mapping[str, Reader] = field(default_factory=dict)
    # What its requests mean. `loading.builders` has a function for each.
    pipeline: Pipeline = "generate"
    # Patterns for the name suffixes of stored tensors that it may leave unread.
    unused: tuple[str, ...] = ()
    # More of the checkpoint's modules that may hold a copy of the embedding table.
    tied: tuple[str, ...] = ()
    # From a stored tensor's name to the one used here, if checkpoints differ in it.
    rename: Callable[[str], str] = str
    # Names that its adapters may use instead.
    other_names: Mapping[str, str] = field(default_factory=dict)
    # The model type whose config class reads it, if transformers does not know its own.
    config_type: str | None = None
    # The longest context that a config allows.
    context: Callable[[Any], int] = attrgetter("max_position_embeddings")
    # The name suffixes of the architectures that it serves.
    architectures: tuple[str, ...] = ("ForCausalLM", "LMHeadModel")
    # An encoder's head for such a suffix, given the config.
    heads: Mapping[str, Callable[[Any], list[DenseSpec]]] = field(default_factory=dict)
    # Which hidden states its head for a whole sequence is given.
    head_input: Callable[[Any], HeadInput] = lambda _: "cls"
    vision: type[Vision] | None = None
    is_headless: bool = False  # Whether it gives hidden states, and has no way to pool them.
    # The part of its config that describes it, if it wraps another model.
    inner_config: Callable[[Any], Any] = lambda config: config
    # For a family that pairs a tower with any of several language models: those, by model type.
    by_text_model: Mapping[str, "Family"] = field(default_factory=dict)


def with_vision(text_models: Mapping[str, Family], vision: type[Vision]) -> Family:
    """Weights go by transformers' present names, and adapters may use the older ones too."""

    def pair(text: Family) -> Family:
        def describe(config: Any, context: int) -> StackSpec:
            if vision.bidirectional == "prompt":  # This is what that key means there.
                config.text_config.use_bidirectional_attention = False
            require(config.text_config, use_bidirectional_attention=False, **vision.text_requires)
            config.text_config.tie_word_embeddings = config.tie_word_embeddings
            spec = text.describe and text.describe(config.text_config, context)
            assert isinstance(spec, DecoderSpec)
            return replace(spec, has_bidirectional_ranges=bool(vision.bidirectional))

        def under(prefix: str) -> dict[str, str]:
            return {ours: re.sub("^model", prefix, name) for ours, name in text.modules.items()}

        older_head = vision.older_prefix.removesuffix("model") + "lm_head"
        return Family(
            describe,
            under(vision.language_modules[0]),
            unused=(r"vision_(tower|model)\.head\..+",),  # SigLIP's pooling.
            other_names=under(vision.older_prefix) | {"head.logits": older_head},
            context=attrgetter("text_config.max_position_embeddings"),
            architectures=("ForConditionalGeneration",),
            pipeline="generate_from_images",
            vision=vision,
        )

    paired = {model_type: pair(text) for model_type, text in text_models.items()}
    return replace(next(iter(paired.values())), by_text_model=paired)


def in_layers(prefix: str, names: Mapping[str, str]) -> dict[str, str]:
    """Names within a layer, spelled out. `prefix` is the checkpoint's list of layers."""
    return {f"body.layers.{{}}.{ours}": f"{prefix}.{{}}.{theirs}" for ours, theirs in names.items()}


def in_encoder(names: Mapping[str, T]) -> dict[str, T]:
    """An encoder's table, for when a decoder holds that encoder."""
    return {f"encoder.{ours}": theirs for ours, theirs in names.items()}


def skipping_rows(count: int) -> Reader:
    """For a table of positions that does not start at the first."""
    return lambda checkpoint, source, kind, _: checkpoint.tensor(f"{source}.{kind}")[count:]


def stored_as(*names: str) -> Reader:
    """For a tied tensor, which a checkpoint holds under any one of its names."""

    def read(checkpoint: Checkpoint, source: str, kind: str, _: StackSpec) -> Tensor:
        spellings = [f"{name}.{kind}" for name in (source, *names)]
        return checkpoint.tensor(next(filter(checkpoint.has, spellings), spellings[0]))

    return read


def activation_named(name: str) -> str:
    """The device's name for one of transformers' activations."""
    if name not in _ACTIVATIONS:
        known = ", ".join(_ACTIVATIONS)
        raise LoadError(f"The activation {name!r} is not supported; use a model with {known}.")
    return _ACTIVATIONS[name]


def require(config: Any, **expected: object) -> None:
    """Refuse a variant that the networks do not implement. An unset option counts as False."""
    for name, value in expected.items():
        if (actual := getattr(config, name, None) or False) != value:
            raise LoadError(f"{name} = {actual!r} is not supported; use a model with {value!r}.")

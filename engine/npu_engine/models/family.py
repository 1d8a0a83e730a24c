"""What a model family states: how to read its config, and what it calls each weight."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from npu_engine.errors import LoadError
from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.spec import DecoderSpec

_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}

# Takes the checkpoint, the module's name there, "weight" or "bias", and the spec.
Reader = Callable[[Checkpoint, str, str, DecoderSpec], Tensor]


@dataclass(frozen=True)
class Family:
    # Takes the config, and the context that the model is compiled for.
    describe: Callable[[Any, int], DecoderSpec]
    # The decoder's module -> the checkpoint's; "{}" stands for a layer's number. Linear layers
    # with the same name there are fused, and take its rows in the decoder's order.
    modules: Mapping[str, str]
    # For the modules that are not simply stored under that name.
    readers: Mapping[str, Reader] = field(default_factory=dict)
    # Names that its adapters may use instead.
    other_names: Mapping[str, str] = field(default_factory=dict)
    # The model type whose config class reads it, if transformers does not know its own.
    config_type: str | None = None
    # The `quant_method` of stored weights that its readers understand.
    reads_quantized: str | None = None


def in_layers(prefix: str, names: Mapping[str, str]) -> dict[str, str]:
    """Names within a layer, spelled out. `prefix` is the checkpoint's list of layers."""
    return {f"body.layers.{{}}.{ours}": f"{prefix}.{{}}.{theirs}" for ours, theirs in names.items()}


def activation_named(name: str) -> str:
    """The device's name for one of transformers' activations."""
    if name not in _ACTIVATIONS:
        known = ", ".join(_ACTIVATIONS)
        raise LoadError(f"The activation {name!r} is not supported; use a model with {known}.")
    return _ACTIVATIONS[name]


def require(config: Any, **expected: object) -> None:
    """Refuse a variant that the decoder does not implement. An unset option counts as False."""
    for name, value in expected.items():
        if (actual := getattr(config, name, None) or False) != value:
            raise LoadError(f"{name} = {actual!r} is not supported; use a model with {value!r}.")

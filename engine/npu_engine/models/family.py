"""What a model family states: how to read its config, and what it calls each weight."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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


def activation_named(name: str) -> str:
    """The device's name for one of transformers' activations."""
    if name not in _ACTIVATIONS:
        known = ", ".join(_ACTIVATIONS)
        raise LoadError(f"The activation {name!r} is not supported; use a model with {known}.")
    return _ACTIVATIONS[name]


@dataclass(frozen=True)
class Family:
    # Takes the config, and the context that the model is compiled for.
    describe: Callable[[Any, int], DecoderSpec]
    # The decoder's module -> the checkpoint's. "{}" stands for a layer's number.
    modules: Mapping[str, str]

    def read(self, checkpoint: Checkpoint, parameter: str) -> Tensor:
        """The value of one of the decoder's parameters."""
        module, _, kind = parameter.rpartition(".")
        source = self.modules[re.sub(r"\d+", "{}", module)].format(*re.findall(r"\d+", module))
        return checkpoint.tensor(f"{source}.{kind}")

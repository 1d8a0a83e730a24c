"""Finds a traced decoder's parameters in a checkpoint, by transformers' own conversions."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from torch import Tensor

from npu_engine.models.parameters import ParameterReader
from npu_engine.models.traced.decoder import STORED, TracedDecoder
from npu_engine.weights.checkpoint import Checkpoint
from npu_engine.weights.conversions import Conversions


class TracedReader(ParameterReader):
    network: TracedDecoder

    def __init__(
        self, checkpoint: Checkpoint, network: TracedDecoder, create_model: Callable[[], Any]
    ) -> None:
        self.checkpoint, self.network = checkpoint, network
        self._create_model = create_model
        self.linears = {}
        for name, linear in network.linears.items():
            # A tied head has the table's name first, and its own last.
            source = network.aliases[network.sources[linear.weight]][-1].removesuffix(".weight")
            source = source if name == "head.logits" else name.removeprefix(f"{STORED}.")
            self.linears[source] = {name: slice(0, len(linear.weight))}

    @cached_property
    def _conversions(self) -> Conversions:
        return Conversions(self.checkpoint, self._create_model())

    def _unused(self) -> list[str]:
        return [re.escape(name) for name in self._conversions.known_to_the_model]

    def _tied_names(self) -> list[str]:
        if "head.logits" not in self.network.linears:
            return []
        head = self.network.sources[self.network.get_parameter("head.logits.weight")]
        return self.network.aliases[head]

    def _read(self, checkpoint: Checkpoint, parameter: str) -> Tensor:
        if parameter.startswith("tower."):
            return super()._read(checkpoint, parameter)
        network, ours = self.network, self.network.get_parameter(parameter)
        source = network.sources[ours]
        tensor = self._conversions.read(checkpoint, network.aliases[source])
        self._check(source, tensor, list(network.stored_shapes[source]))
        return (tensor.mT if source in network.transposed else tensor).reshape(ours.shape)

"""Finds each of a network's parameters in a checkpoint, by its family's names."""

import re
from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor

from npu_engine.errors import LoadError
from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.family import Family
from npu_engine.models.layers import Norm
from npu_engine.models.stack import Network

_NUMBER = re.compile(r"\d+")


class Sources:
    def __init__(self, checkpoint: Checkpoint, family: Family, network: Network) -> None:
        self.checkpoint = checkpoint
        self.network = network
        self._readers = family.readers
        self._names = dict(family.modules)
        for index, dense in enumerate(network.spec.readout):
            self._names[f"readout.layers.{index}.linear"] = dense.source
            self._names[f"readout.layers.{index}.norm"] = dense.norm_source or ""
        # A linear layer of the checkpoint's -> the network's layers in it, and the rows of each.
        self.linears = self._linears(family.other_names) | self._linears(self._names)

    def read(self, parameter: str) -> Tensor:
        network = self.network
        if network.tower and parameter.startswith("tower."):
            tensor = network.tower.read(self.checkpoint, parameter.removeprefix("tower."))
            self._check(parameter, tensor, list(network.get_parameter(parameter).shape))
            return tensor
        if parameter == "head.logits.weight" and network.spec.tied_head:
            parameter = "embed.table.weight"
        module, _, kind = parameter.rpartition(".")
        source = _translate(module, self._names)
        if reader := self._readers.get(_NUMBER.sub("{}", module)) or self._readers.get(source):
            with self.checkpoint.reading(f"the tensors of {source}"):
                tensor = reader(self.checkpoint, source, kind, network.spec)
        else:
            tensor = self.checkpoint.tensor(f"{source}.{kind}")

        shape = list(network.get_parameter(parameter).shape)
        rows = slice(None)
        if parts := self.linears.get(source):
            rows, shape[0] = parts[module], max(part.stop for part in parts.values())
            if network.linears[module].bias is None and self.checkpoint.has(f"{source}.bias"):
                raise self._mismatch(f"{source} has a bias, but config.json implies none")
        self._check(f"{source}.{kind}", tensor, shape)
        owner = network.get_submodule(module)
        if isinstance(owner, Norm) and kind == "weight":
            return tensor.float() + owner.spec.offset
        return tensor[rows]

    def _check(self, name: str, tensor: Tensor, shape: list[int]) -> None:
        if list(tensor.shape) != shape or not tensor.is_floating_point():
            found = f"{name} is {tensor.dtype} {list(tensor.shape)}"
            raise self._mismatch(f"{found}, but config.json implies floats of {shape}")

    def _linears(self, names: Mapping[str, str]) -> dict[str, dict[str, slice]]:
        linears: defaultdict[str, dict[str, slice]] = defaultdict(dict)
        for module, linear in self.network.linears.items() if names else ():
            parts = linears[_translate(module, names)]
            start = max((part.stop for part in parts.values()), default=0)
            parts[module] = slice(start, start + len(linear.weight))
        return dict(linears)

    def _mismatch(self, problem: str) -> LoadError:
        return LoadError(
            f"In {self.checkpoint.name}, {problem}; check that the two belong together."
        )


def _translate(module: str, names: Mapping[str, str]) -> str:
    return names.get(module) or names[_NUMBER.sub("{}", module)].format(*_NUMBER.findall(module))

"""Finds each of a network's parameters in a checkpoint, by its family's names."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, cast

from torch import Tensor

from npu_engine.device.quantized import QuantizedTensor
from npu_engine.errors import LoadError
from npu_engine.models.encoder import Encoder
from npu_engine.models.family import Family
from npu_engine.models.layers import Norm
from npu_engine.models.spec import DecoderSpec
from npu_engine.models.stack import Network, Stack
from npu_engine.weights.checkpoint import Checkpoint
from npu_engine.weights.unread_tensors import TASK_HEADS, Headers, check_tensors

_NUMBER = re.compile(r"\d+")


class StoredFormat(NamedTuple):
    """Of a matrix that is quantized in its checkpoint."""

    label: str  # What the checkpoint's makers call it.
    native: str | None  # The device's format that holds the same values, if it has one.


class ParameterReader:
    _is_checked = False

    def __init__(self, checkpoint: Checkpoint, family: Family, network: Network) -> None:
        self.checkpoint = checkpoint
        self.network = network
        self._family, self._readers = family, family.readers
        self._names = dict(family.modules)
        for index, dense in enumerate(
            network.readout.specs if isinstance(network, Encoder) else ()
        ):
            self._names[f"readout.layers.{index}.linear"] = dense.source
            self._names[f"readout.layers.{index}.norm"] = dense.norm_source or ""
        # A linear layer of the checkpoint's -> the network's layers in it, and the rows of each.
        self.linears = self._linears(family.other_names) | self._linears(self._names)

    def read(self, parameter: str) -> Tensor:
        """The first call accounts for every tensor, so a refusal comes before the long work."""
        if not self._is_checked:
            check_tensors(self.checkpoint, self._dry_run[0], self._tied_names(), self._unused())
            self._is_checked = True
        return self._read(self.checkpoint, parameter)

    @property
    def stored_formats(self) -> dict[str, StoredFormat]:
        """By parameter."""
        return self._dry_run[1]

    def _unused(self) -> list[str]:
        return [*self._family.unused, *([TASK_HEADS] if isinstance(self.network, Encoder) else [])]

    @cached_property
    def _dry_run(self) -> tuple[list[str], dict[str, StoredFormat]]:
        """Reads every parameter from the files' headers alone, and notes the tensors it takes."""
        headers, formats = Headers(self.checkpoint), {}
        for parameter, _ in self.network.named_parameters():
            earlier = len(headers.asked)
            tensor = self._read(headers, parameter)
            labels = filter(None, map(self.checkpoint.quantized_as, headers.asked[earlier:]))
            if label := next(labels, None):
                native = tensor.format.name if isinstance(tensor, QuantizedTensor) else None
                formats[parameter] = StoredFormat(label, native)
        return headers.asked, formats

    def _tied_names(self) -> list[str]:
        """All that the checkpoint may call the embedding table."""
        parameters = dict(self.network.named_parameters(remove_duplicate=False))
        table = parameters.get("embed.table.weight")
        modules = [name.removesuffix(".weight") for name, p in parameters.items() if p is table]
        sources = (*(_translate(module, self._names) for module in modules), *self._family.tied)
        return [f"{source}.weight" for source in sources]

    def _read(self, checkpoint: Checkpoint, parameter: str) -> Tensor:
        network = self.network
        if network.tower and parameter.startswith("tower."):
            tensor = network.tower.read(checkpoint, parameter.removeprefix("tower."))
            self._check(parameter, tensor, list(network.get_parameter(parameter).shape))
            return tensor
        assert isinstance(network, Stack)
        if parameter == "head.logits.weight" and cast(DecoderSpec, network.spec).head.tied:
            parameter = "embed.table.weight"
        module, _, kind = parameter.rpartition(".")
        source = _translate(module, self._names)
        if reader := self._readers.get(_NUMBER.sub("{}", module)) or self._readers.get(source):
            with checkpoint.reading(f"the tensors of {source}"):
                tensor = reader(checkpoint, source, kind, network.spec)
        else:
            tensor = checkpoint.tensor(f"{source}.{kind}")

        shape = list(network.get_parameter(parameter).shape)
        rows = slice(None)
        if parts := self.linears.get(source):
            rows, shape[0] = parts[module], max(part.stop for part in parts.values())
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

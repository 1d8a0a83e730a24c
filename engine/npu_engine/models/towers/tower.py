"""The parts of a transformers model that make one or more static programs."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from npu_engine.device.arrays import Array, as_array
from npu_engine.device.ops.dense import as_patch_matrix
from npu_engine.models.layers import placeholder
from npu_engine.models.towers.attention import working_in
from npu_engine.models.towers.lowering import DeviceConvolution, DevicePatches, lower
from npu_engine.weights.checkpoint import Checkpoint

# Takes the lowered model and named inputs, and gives [1, rows, width].
Pass = Callable[..., Tensor]


class Tower(nn.Module):
    """It is held as a network's `tower`, and traced by way of its `passes`."""

    def __init__(
        self,
        model: Any,
        passes: Mapping[str, Pass],
        dtype: torch.dtype,
        without: tuple[str, ...] = (),
    ) -> None:
        """`dtype` is that of its keys and values. The modules in `without` are dropped."""
        super().__init__()
        for name in without:
            path, _, leaf = name.rpartition(".")
            setattr(model.get_submodule(path), leaf, nn.Identity())
        self._aliases = _aliases(model)
        self.model = lower(model)
        self.constants: dict[str, Array] = {}
        stored = model.state_dict().keys()
        for name, buffer in list(model.named_buffers()):
            path, _, leaf = name.rpartition(".")
            owner = model.get_submodule(path)
            if name in stored and buffer.is_floating_point():  # Such as a batch norm's statistics.
                delattr(owner, leaf)
                setattr(owner, leaf, placeholder(*buffer.shape))
            else:
                self.constants[f"tower.model.{name}"] = as_array(buffer.contiguous())
                setattr(owner, leaf, buffer.to("meta"))
        self.passes = nn.ModuleDict({n: _Traced(model, each, dtype) for n, each in passes.items()})

    def read(self, checkpoint: Checkpoint, parameter: str) -> Tensor:
        path, _, kind = parameter.rpartition(".")
        names = self._aliases.get(name := parameter.removeprefix("model."), [])
        tensor = checkpoint.tensor(next(filter(checkpoint.has, [name, *names]), name))
        match self.get_submodule(path) if kind == "weight" else None:
            case DeviceConvolution():
                return as_patch_matrix(tensor)
            case DevicePatches():
                return tensor.flatten(1)
        return tensor


def _aliases(model: nn.Module) -> dict[str, list[str]]:
    """All the names of each parameter. A checkpoint may hold a tied one under any."""
    names = defaultdict[Tensor, list[str]](list)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names[parameter].append(name)
    return {name: each for each in names.values() for name in each}


class _Traced(nn.Module):
    def __init__(self, model: nn.Module, run: Pass, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self._run, self._dtype = model, run, dtype

    def forward(self, **inputs: Tensor) -> Tensor:
        with working_in(self._dtype):
            return self._run(self.model, **inputs)

"""Runs host instructions on `--threads` threads, with results that do not depend on that number.

PyTorch splits a sum differently for each number of threads. So every call into it gets one thread,
and convolutions, which are nearly all of the work, are cut into tiles of a fixed size instead.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

_CONVOLUTIONS = ("aten.conv1d.default", "aten.conv2d.default")
_TILE_CHANNELS = 128


def use_torch_threads(count: int) -> None:
    """For this thread, and for any that first uses PyTorch later."""
    if torch.get_num_threads() != count:  # Setting it clears PyTorch's cache of kernels.
        torch.set_num_threads(count)


class HostThreads:
    def __init__(self, threads: int) -> None:
        # The calling thread goes on to convert weights. Those that serve requests get one each.
        use_torch_threads(min(threads, torch.get_num_threads()))
        self._pool = ThreadPoolExecutor(threads, "npuserve-host")
        self._pool.submit(use_torch_threads, 1).result()
        self.count = threads

    def run(
        self,
        op: str,
        function: Callable[..., Any],
        arguments: Mapping[str, Any],
        outputs: list[Tensor],
    ) -> None:
        def run_tile(tile: tuple[Mapping[str, Any], list[Tensor]]) -> None:
            use_torch_threads(1)
            store(function(**tile[0]), tile[1])

        tiles = list(_tiles(arguments, *outputs)) if op in _CONVOLUTIONS else [(arguments, outputs)]
        spread = self._pool.map if min(self.count, len(tiles)) > 1 else map
        list(spread(run_tile, tiles))


def store(results: Any, outputs: list[Tensor]) -> None:
    results = [results] if isinstance(results, Tensor) else results or []
    for output, result in zip(outputs, results, strict=True):
        if result.numel():  # A batch norm leaves empty what only training would use.
            output.copy_(result)


def _tiles(
    arguments: Mapping[str, Any], output: Tensor
) -> Iterator[tuple[Mapping[str, Any], list[Tensor]]]:
    """A convolution's output channels, a few at a time. A group of channels is never split."""
    x, weight, bias = arguments["input"], arguments["weight"], arguments.get("bias")
    groups, depth = arguments.get("groups", 1), weight.shape[1]
    axis, group = x.ndim - weight.ndim + 1, len(weight) // groups  # It may have no batch axis.
    step = _TILE_CHANNELS if groups == 1 else max(1, _TILE_CHANNELS // group) * group
    for start in range(0, len(weight), step):
        size = min(step, len(weight) - start)
        tile: dict[str, Any] = {"weight": weight[start : start + size]}
        if bias is not None:
            tile["bias"] = bias[start : start + size]
        if groups > 1:
            tile["input"] = x.narrow(axis, start // group * depth, size // group * depth)
            tile["groups"] = size // group
        yield {**arguments, **tile}, [output.narrow(axis, start, size)]

"""Runs transformers' module itself, reading each weight only while it is needed."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from npu_engine.compiler.rows.tracer import Weight
from npu_engine.device.quantized import QuantizedTensor, widen
from npu_engine.models.traced.decoder import TracedDecoder
from npu_engine.models.traced.mixers import RUNNING_A_MODULE
from npu_engine.models.traced.recorder import without_values

_ROWS_AT_ONCE = 8192  # Of a matrix, so that a large vocabulary is never all float32.


def reference_logits(
    model: Any, network: TracedDecoder, read: Callable[[str], Tensor], tokens: list[int]
) -> Tensor:
    """[tokens, vocabulary]. `read` gives the network's parameters, as the device rounds them."""
    without_values(model)
    with RUNNING_A_MODULE, torch.inference_mode(), _ReadingWeights(network, read):
        logits: Tensor = model(input_ids=torch.tensor([tokens]), use_cache=False).logits
    return logits[0]


class _ReadingWeights(TorchDispatchMode):
    def __init__(self, network: TracedDecoder, read: Callable[[str], Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._network, self._read = network, lru_cache(4)(read)
        self._names = {network.sources.get(each): name for name, each in network.named_parameters()}

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        match op.overloadpacket.__name__, args:
            case "embedding", (Weight() as table, ids, *_):
                return self._values(table, ids)
            case "select", (Weight(ndim=3) as stack, 0, expert):
                return self._values(stack, expert)
            case "linear", (Tensor() as x, Weight(ndim=2) as matrix, *bias):
                x, bias = tree_map_only(Weight, self._values, (x, bias))
                slices = (slice(n, n + _ROWS_AT_ONCE) for n in range(0, len(matrix), _ROWS_AT_ONCE))
                product = torch.cat([linear(x, self._values(matrix, each)) for each in slices], -1)
                return product + bias[0] if bias and bias[0] is not None else product
        args, kwargs = tree_map_only(Weight, self._values, (args, kwargs or {}))
        return op(*args, **kwargs)

    def _values(self, weight: Weight, rows: Any = slice(None)) -> Tensor:
        if weight.path not in self._names:  # The graph has no use for it, as for an indexer's.
            return torch.zeros(()).expand(weight.shape)[rows]
        name = self._names[weight.path]
        stored = self._read(name)
        if not isinstance(stored, QuantizedTensor) and weight.path not in self._network.transposed:
            return stored.view(weight.shape)[rows].float() if weight.ndim else stored.view(())
        values = widen(stored[rows])  # Of a transposed one, only experts are picked.
        return values.mT if weight.path in self._network.transposed else values

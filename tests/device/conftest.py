import pytest
import torch

from npu_engine.device import _core
from npu_engine.device.arrays import as_array, with_format
from npu_engine.device.executors import NativeExecutor
from npu_engine.device.ops import OPS
from npu_engine.device.panels import pack, pack_strips
from npu_engine.device.program import Instruction, Ref
from npu_engine.device.quantized import QuantizedTensor


class Kernels:
    """Runs one op on the native executor, with the arguments of its PyTorch definition."""

    def __init__(self, threads):
        self._executor = NativeExecutor(threads)

    def run(self, op, like, rows=None, **arguments):
        """`like` gives the outputs' shapes. What the kernel does not write stays 77."""
        arrays = {}

        def refer(name, value):
            if isinstance(value, list):
                return [refer(name, item) for item in value]
            if not isinstance(value, torch.Tensor):
                return value
            key = f"{name} {len(arrays)}"
            format_name = value.format.name if isinstance(value, QuantizedTensor) else None
            if name in ("lora_a", "lora_b"):
                value = torch.stack([pack_strips(slot) for slot in value])
            elif name in OPS[op].matrices:
                value = torch.stack(list(map(pack, value))) if "expert" in op else pack(value)
            arrays[key] = with_format(as_array(value), format_name)
            return Ref(key)

        outputs = [torch.full(each.shape, 77, dtype=each.dtype) for each in like]
        references = {name: refer(name, value) for name, value in arguments.items()}
        instruction = Instruction(op, references, tuple(r.tensor for r in refer("out", outputs)))
        first = outputs[0] if outputs else arguments["positions"]
        (routine,) = self._executor.bind([instruction], arrays)
        routine(rows or first.shape[0] * first.shape[1])
        return outputs

    def compare(self, op, **arguments):
        """What the kernel gives, and what the definition does."""
        expected = OPS[op].definition(**arguments)
        expected = [expected] if isinstance(expected, torch.Tensor) else list(expected)
        return self.run(op, expected, **arguments), expected

    def check(self, op, atol=1e-5, **arguments):
        actual, expected = self.compare(op, **arguments)
        torch.testing.assert_close(actual, expected, atol=atol, rtol=1e-5)


@pytest.fixture(params=_core.supported_isas())
def kernels(request, monkeypatch):
    monkeypatch.setenv("NPUSERVE_ISA", request.param)
    return Kernels(threads=3)


@pytest.fixture
def one_thread(kernels):
    return Kernels(threads=1)

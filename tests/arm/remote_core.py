"""Stands in for the native core, and hands each instruction to driver.cpp under QEMU.

The driver first names its instruction sets. A request is then words: the set, threads, op, rows
and the operands, of which a tensor ends with its bytes. With 0 rows the instruction is only bound.
The reply is a line with any error, or else an empty one and the tensors' bytes.
"""

import subprocess
import threading
from typing import NamedTuple

import numpy as np

# In the order of the core's DType.
DTYPES = ["float32", "bfloat16", "float16", "uint8", "int32", "int64"]

driver = None
_turn = threading.Lock()


class Driver(subprocess.Popen):
    def __init__(self, program, cpu="max", qemu_flags=()):
        command = ["qemu-aarch64", "-cpu", cpu, *qemu_flags, program]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.isas = self.stdout.readline().decode().split()


def supported_isas():
    return driver.isas


class Device(NamedTuple):
    isa: str
    threads: int


def Quantization(bits, group, block, scale, zero_points, table, is_float):  # noqa: N802
    codes = 3 if is_float else 2 if table else 1
    return [codes, bits, group, block, int(zero_points), DTYPES.index(scale), *(table or [0] * 16)]


class Routine:
    def __init__(self, device):
        self._device, self._instructions = device, []

    def append(self, op, operands):
        self._call(op, operands, 0)
        self._instructions.append((op, operands))

    def run(self, rows):
        for op, operands in self._instructions:
            self._call(op, operands, rows)

    def _call(self, op, operands, rows):
        with _turn:
            _send(*self._device, op, rows, len(operands))
            arrays = [_send_operand(*each) for each in operands.items()]
            driver.stdin.flush()
            if (error := driver.stdout.readline()) != b"\n":
                raise ValueError(error.decode().strip()) if error else RuntimeError("it crashed")
            for array in (each for each in arrays if each is not None):
                after = driver.stdout.read(array.nbytes)
                if after != array.tobytes():  # Weights may be mapped for reading alone.
                    array[...] = np.frombuffer(after, array.dtype).reshape(array.shape)


def _send(*words):
    driver.stdin.write(" ".join(map(str, words)).encode() + b"\n")


def _send_operand(name, operand):
    """Gives its array, if it is one."""
    if isinstance(operand, float | str):
        return _send(name, "n" if isinstance(operand, float) else "s", operand)
    array, quantization = operand if isinstance(operand, tuple) else (operand, [0])
    dtype = DTYPES.index(array.dtype.name.replace("uint16", "bfloat16"))
    _send(name, "t", dtype, array.ndim, *array.shape, array.nbytes, *quantization)
    driver.stdin.write(array.tobytes())
    return array

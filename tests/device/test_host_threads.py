"""Host instructions keep to `--threads`, and give the same bits for any number."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from npu_engine.device.executors import create_executor
from npu_engine.device.host_threads import HostThreads
from npu_engine.device.program import Instruction, Ref


@pytest.fixture(autouse=True)
def _a_machine_with_many_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(8)
    yield
    torch.set_num_threads(before)


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


CASES = {
    "sum": ("aten.sum.default", {"self": random(1_000_003)}, {}),
    "matmul": ("aten.matmul.default", {"self": random(3, 50_000), "other": random(50_000, 5)}, {}),
    "conv2d": (
        "aten.conv2d.default",
        {"input": random(1, 600, 7, 7), "weight": random(300, 600, 1, 1), "bias": random(300)},
        {},
    ),
    "grouped conv1d": (
        "aten.conv1d.default",
        {"input": random(1, 40, 90), "weight": random(240, 8, 9)},
        {"groups": 5, "padding": [4]},
    ),
}


@pytest.mark.parametrize("executor", ["native", "reference"])
@pytest.mark.parametrize("case", CASES)
def test_results_do_not_depend_on_the_thread_count(executor, case):
    op, arrays, options = CASES[case]
    function = getattr(torch, op.split(".")[1])
    expected = function(*(torch.from_numpy(each).double() for each in arrays.values()), **options)
    instruction = Instruction(op, {name: Ref(name) for name in arrays} | options, ("out",))
    results = set()
    for threads in (1, 2, 5):
        out = np.zeros(expected.shape, np.float32)
        (routine,) = create_executor(executor, threads).bind([instruction], arrays | {"out": out})
        torch.set_num_threads(threads)
        routine(1)
        np.testing.assert_allclose(out, expected, rtol=1e-4, atol=1e-3)
        results.add(out.tobytes())
    assert len(results) == 1


def test_loading_keeps_to_the_limit_and_later_threads_take_one_each():
    create_executor("native", 3)
    assert torch.get_num_threads() == 3
    with ThreadPoolExecutor() as later:
        assert later.submit(torch.get_num_threads).result() == 1


def test_a_convolution_runs_on_as_many_threads_as_were_asked_for():
    together, seen = threading.Barrier(3, timeout=30), set()

    def convolve(**arguments):
        together.wait()
        seen.add((threading.get_ident(), torch.get_num_threads()))
        return torch.conv1d(**arguments)

    arguments = {"input": torch.ones(1, 1, 4), "weight": torch.ones(6 * 128, 1, 1)}
    HostThreads(3).run("aten.conv1d.default", convolve, arguments, [torch.empty(1, 6 * 128, 4)])
    assert [count for _, count in seen] == [1, 1, 1]

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter
from torch import nn

from npu_engine import ModelConfig
from npu_engine.compiler.link import link
from npu_engine.compiler.trace import Input, TracedModule
from npu_engine.device.arrays import as_array
from npu_engine.device.executors import create_executor
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.errors import DeviceError
from npu_engine.loading.builders import build_model
from npu_engine.loading.source import ModelSource
from npu_engine.models.layers import Embedding, Linear, Norm
from npu_engine.models.spec import NormSpec


class Tail(nn.Module):
    """Mixes device ops with ones that only PyTorch has, and reads a fusable result twice."""

    def __init__(self):
        super().__init__()
        self.norm = Norm(24, NormSpec(1e-5))
        self.first = Linear(24, 48, bias=True)
        self.second = Linear(24, 24)

    def forward(self, x):
        normed = self.norm(x)
        left, right = self.first(normed, None).chunk(2, dim=-1)
        ramp = torch.arange(x.shape[1], dtype=torch.float32, device=x.device)[:, None]
        y = self.second(left.tanh() * right + ramp, None)
        return (y + normed) + y


class Toy(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = Embedding(10, 24)
        self.tail = Tail()


@pytest.fixture(scope="module")
def toy():
    model = Toy()
    rows = ("batch", "tokens")
    segments = [
        TracedModule(model, "table", {"ids": Input(rows, torch.int32)}, ["x"]),
        TracedModule(model, "tail", {"x": Input((*rows, 24), torch.float32)}, ["y"]),
    ]
    program = link("toy", segments, {"batch": 1, "tokens": 5})
    adapter = TypeAdapter(Program)
    for parameter in model.to_empty(device="cpu").parameters():
        parameter.normal_()
    return model, adapter.validate_json(adapter.dump_json(program))


def load(toy, executor_name="native"):
    model, program = toy
    executor = create_executor(executor_name, threads=2)
    weights = {
        name: as_array(executor.lay_out(weight) if weight.ndim == 2 else weight.data)
        for name, weight in model.named_parameters()
    }
    return LoadedProgram(program, executor, weights, {"ids": 10})


@pytest.mark.parametrize("executor", ["native", "reference"])
@pytest.mark.parametrize("segments", [[None], ["table", "tail"]])
def test_a_program_with_host_instructions_computes_its_module(toy, executor, segments):
    model, program = toy
    assert {instruction.on_host for instruction in program.instructions} == {True, False}
    ids = torch.tensor([[3, 1, 4, 1, 5]], dtype=torch.int32)
    loaded = load(toy, executor)
    loaded.write("ids", ids[0].numpy())
    for segment in segments:
        loaded.run(5, segment)
    expected = model.tail(model.table(ids))[0]
    torch.testing.assert_close(torch.from_numpy(loaded.read("y")), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.write("ids", np.zeros(5, np.int64)), r"is int32 \[5\].* int64"),
        (lambda p: p.write("ids", np.zeros(6, np.int32)), r"cannot take int32 \[6\]"),
        (lambda p: p.write("ids", np.zeros((5, 2), np.int32)), r"cannot take int32 \[5, 2\]"),
        (lambda p: p.write("ids", np.array([10], np.int32)), "holds 10, outside 0..9"),
        (lambda p: p.write("ids", np.array([0, -1], np.int32)), "holds -1"),
        (lambda p: p.write("mask", np.zeros(5, np.int32)), "no input 'mask'"),
        (lambda p: p.read("x"), "'x' was not compiled"),
        (lambda p: p.run(6), "1 to 5 rows, not 6"),
        (lambda p: p.run(5, "head"), "no segment 'head'"),
    ],
)
def test_the_runtime_is_strict(toy, call, message):
    with pytest.raises(DeviceError, match=message):
        call(load(toy))


@pytest.fixture(scope="module")
def programs(tiny):
    build = build_model(ModelSource(ModelConfig(tiny, max_num_seqs=6, max_model_len=64)))
    return {program.name: program for program in build.compile_programs()}


def test_buckets(programs):
    rows = {name: program.rows for name, program in programs.items()}
    decode = {f"decode_{size}": size for size in (1, 2, 4, 6)}
    assert rows == {"prefill": 128 + 5, "head": 32, **decode}


def test_a_layer_is_fused_and_decode_has_no_host_instruction(programs):
    layer = ["project", "rotary_cache_update", "attention"] + ["project"] * 3
    expected = [
        "embedding",
        "rotary_angles",
        *layer * 2,
        "norm",
        "project",
        "sample",
        "logprobs",
    ]
    assert [instruction.op for instruction in programs["decode_4"].instructions] == expected


def test_buffers_are_reused_but_never_while_live(programs):
    for program in programs.values():
        holder = np.full(program.arena_bytes, None)

        def place(name, program=program):
            buffer = program.buffers[name]
            return slice(buffer.offset, buffer.offset + buffer.nbytes)

        for name in program.inputs:
            holder[place(name)] = name
        for instruction in program.instructions:
            for name in instruction.outputs:
                holder[place(name)] = name
            for name in set(instruction.reads()) & program.buffers.keys():
                assert (holder[place(name)] == name).all()
    prefill = programs["prefill"]
    assert prefill.arena_bytes < sum(buffer.nbytes for buffer in prefill.buffers.values()) / 2

"""A program from a file may say anything. The sanitizers run these too."""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_engine import ModelConfig
from npu_engine.device.arrays import Buffer
from npu_engine.device.executors import create_executor
from npu_engine.device.ledger import Ledger
from npu_engine.device.program import Instruction, Ref, TorchConstant
from npu_engine.errors import DeviceError
from npu_engine.loading.budget import share_memory
from npu_engine.loading.builders import build_model
from npu_engine.loading.loader import load_model
from npu_engine.loading.source import ModelSource
from npu_engine.npu.caches import allocate_caches
from npu_engine.pipelines.decoding.adapters import slot_buffers
from npu_engine.weights.cache import CompileCache
from tests.support.checkpoints import save_checkpoint


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a changed decode program of a model with experts, a window and adapter slots."""
    sizes = {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 20}
    folder = save_checkpoint(tmp_path_factory.mktemp("model"), "gpt_oss", **sizes)
    build = build_model(ModelSource(ModelConfig(folder, max_num_seqs=2, enable_lora=True)))
    (share,) = share_memory([build], 1 << 30)
    load_model(build, share, create_executor("native", 2), Ledger(1 << 40), CompileCache())
    decode, kv = build.compiled.programs[-1], build.kv

    def changed(change):
        build.compiled.programs = [change(decode)]
        state = allocate_caches(kv.buffers(2) | slot_buffers(build.network, build.config))
        build.compiled.load(state, build.id_limits | kv.stored_blocks(2))[decode.name].run(2)

    changed(lambda program: program)
    return changed


def with_instruction(program, index, instruction):
    instructions = program.instructions
    instructions[index] = instruction
    return replace(program, segments={"all": instructions})


@pytest.mark.parametrize(
    "fields", [((4,), "object"), ((4,), "uint8", -64), ((4,), "int32", 2), ((-1, -4), "uint8")]
)
def test_a_buffer_is_plain_aligned_memory(fields):
    with pytest.raises(ValueError, match="a buffer cannot"):
        Buffer(*fields)


def test_a_constant_is_not_any_attribute():
    with pytest.raises(ValueError, match="constants"):
        TorchConstant("load")


@pytest.mark.parametrize(
    "op", ["aten.from_file.default", "aten.add_.Tensor", "load_library.a", "x"]
)
def test_the_host_runs_only_arithmetic(run, op):
    with pytest.raises(DeviceError, match="no instruction"):
        run(lambda program: with_instruction(program, 0, Instruction(op, {}, ())))


def test_no_instruction_writes_over_its_ids(run):
    def overlap(program):
        (output,) = program.instructions[0].outputs
        moved = replace(program.buffers[output], offset=program.buffers["tokens"].offset)
        return replace(program, buffers=program.buffers | {output: moved})

    with pytest.raises(DeviceError, match="over 'tokens'"):
        run(overlap)


@settings(max_examples=400)
@given(data=st.data())
def test_any_change_is_refused_or_harmless(run, data):
    def pick(values):
        return data.draw(st.sampled_from(list(values)))

    def change(program):
        if pick([True, False, False]):
            name = pick(program.buffers)
            shape = list(program.buffers[name].shape)
            shape[pick(range(len(shape)))] = pick([1, 2, 3, 17, 4096])
            changes = [
                {"shape": tuple(shape)},
                {"dtype": "uint8"},
                {"offset": 64 * pick(range(99))},
            ]
            buffer = replace(program.buffers[name], **pick(changes))
            return replace(program, buffers=program.buffers | {name: buffer})
        index = pick(range(len(program.instructions)))
        old = program.instructions[index]
        name = pick(old.arguments)
        tensor = Ref(pick(sorted({each for i in program.instructions for each in i.reads()})))
        numbers = [0, -1, 1, 7, 2**31, 2**40, 1e300, float("nan"), None, "x"]
        value = (
            pick(numbers) if isinstance(old.arguments[name], int | float) else pick([tensor, None])
        )
        value = (
            [value, *old.arguments[name][1:]] if isinstance(old.arguments[name], list) else value
        )
        return with_instruction(
            program, index, replace(old, arguments=old.arguments | {name: value})
        )

    with suppress(DeviceError):
        run(change)
    run(lambda program: program)  # The device still works.

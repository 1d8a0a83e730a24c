"""Brings models of any kinds onto the device, within one budget of memory."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from npu_engine.config import ModelConfig
from npu_engine.device import numa
from npu_engine.device.executors import Executor
from npu_engine.device.ledger import Ledger, format_bytes
from npu_engine.device.runtime import LoadedProgram, ProgramStats
from npu_engine.errors import DeviceError, LoadError, OutOfMemoryError
from npu_engine.loading.budget import Share, pool_as_compiled
from npu_engine.loading.build import Build, DeviceState
from npu_engine.loading.builders import build_model
from npu_engine.loading.builders.draft import check_tokenizers, create_draft_model
from npu_engine.loading.planner import Plan, Planner, plan_of
from npu_engine.loading.source import ModelSource
from npu_engine.npu.caches import allocate_caches
from npu_engine.npu.profiles import NPUS
from npu_engine.npu.roofline import Roofline
from npu_engine.pipelines.decoding.adapters import AdapterStore
from npu_engine.pipelines.served import ServedModel
from npu_engine.progress import ProgressListener, report, reporting
from npu_engine.runtime.job import Worker
from npu_engine.weights.block_files import BlockFiles
from npu_engine.weights.cache import CompileCache

logger = logging.getLogger(__name__)

_SMALLER = "lower --max-model-len, --max-num-seqs or --prefill-chunk-size, or free some memory"


class LoadedModel(NamedTuple):
    model: ServedModel
    worker: Worker
    programs: Mapping[str, LoadedProgram]


def load_models(
    configs: Sequence[ModelConfig],
    executor: Executor,
    ledger: Ledger,
    cache: CompileCache,
    on_progress: ProgressListener | None = None,
) -> list[tuple[LoadedModel, Plan]]:
    """Those that an engine starts with. They are planned together, so none crowds out another."""
    for config in configs:
        with reporting(config.served_name, on_progress):
            report("waiting")
    sources = []
    for config in configs:
        with reporting(config.served_name, on_progress):
            sources.append(ModelSource(config))
    planner = Planner(sources, ledger.free)
    plans = [planner.plan(index) for index in range(len(configs))]
    if misfits := [plan for plan in plans if not plan.fits]:
        raise LoadError(max(misfits, key=lambda plan: len(plan.remedies)).problem)
    shares = list(zip(planner.builds, planner.shares, strict=True))
    for build, share in shares:
        reserve_memory(build, share.num_blocks, ledger)
    loaded = []
    for (build, share), plan in zip(shares, plans, strict=True):
        with reporting(build.config.served_name, on_progress):
            model, used = load_model(build, share, executor, ledger, cache, len(shares))
            loaded.append((model, plan if used is share else plan_of(build, used)))
            report("ready")
    return loaded


def reserve_memory(build: Build, num_blocks: int, ledger: Ledger) -> None:
    nbytes = sum(build.host_memory(num_blocks).values())
    with as_load_errors(build.config):
        ledger.reserve(build.config.served_name, nbytes, "the host to emulate it")


def load_model(
    build: Build,
    share: Share,
    executor: Executor,
    ledger: Ledger,
    cache: CompileCache,
    num_models: int = 1,
) -> tuple[LoadedModel, Share]:
    """And the share that it took. It is one of `num_models` that divide what is spare."""
    draft_model = None
    if draft := build.draft:
        check_tokenizers(build, draft)
        # The ledger already holds its memory, under the large model's name.
        _, state, programs = _load_alone(draft, executor, cache)
        draft_model = create_draft_model(build, draft, state, programs)
    model, state = _compile(build, share.num_blocks, executor, ledger, cache)
    if build.kv and not build.config.on_host:
        share = _resize_pool(build, share, ledger, num_models)
    state, programs = _load(build, replace(state, num_blocks=share.num_blocks), ledger)
    state = replace(state, draft_model=draft_model, block_files=_block_files(build))
    return LoadedModel(model, build.create_worker(build, state, programs), programs), share


def _resize_pool(build: Build, planned: Share, ledger: Ledger, num_models: int) -> Share:
    assert build.kv is not None
    name, real = build.config.served_name, pool_as_compiled(build, planned, num_models)
    if problem := plan_of(build, real).problem:
        raise LoadError(f"Once compiled, {problem}")
    logger.info(
        "%s: %d KV blocks fit beside its compiled programs; the plan's estimate was %d.",
        *(name, real.num_blocks, planned.num_blocks),
    )
    if build.kv.nbytes(real.num_blocks) - build.kv.nbytes(planned.num_blocks) > ledger.free // 2:
        logger.warning("%s keeps to the estimate, to leave the host some memory.", name)
        return planned
    return real


def _block_files(build: Build) -> BlockFiles | None:
    config = build.config
    if config.prefix_cache_dir is None or not build.source.pipeline.startswith("generate"):
        return None
    if not (config.on_host and config.enable_prefix_caching):
        raise LoadError(
            f"--prefix-cache-dir needs --npu host and prefix caching, which {config.served_name} "
            "does not have."
        )
    identity = build.compiled.identity(build.context)
    return BlockFiles(config.prefix_cache_dir, config.max_prefix_cache_gib, identity)


def _load_alone(
    build: Build, executor: Executor, cache: CompileCache
) -> tuple[ServedModel, DeviceState, dict[str, LoadedProgram]]:
    """With room for one sequence, and outside any budget."""
    ledger = Ledger(sys.maxsize)
    model, state = _compile(build, build.lone_pool, executor, ledger, cache)
    return model, *_load(build, state, ledger)


def _compile(
    build: Build, num_blocks: int, executor: Executor, ledger: Ledger, cache: CompileCache
) -> tuple[ServedModel, DeviceState]:
    """The state has no caches yet. On an NPU, any pool holds a whole context."""
    config, compiled, kv = build.config, build.compiled, build.kv
    with as_load_errors(config):
        adapters = None
        if build.network.takes_adapters:
            adapters = AdapterStore(compiled.parameters, compiled.holds, config, executor)
        state = DeviceState(
            num_blocks, kv.context(num_blocks) if kv else build.context, {}, adapters
        )
        # First, so that a bad tokenizer or processor is found before the long work.
        model = build.create_model(build, state)
        model.model_type = build.source.model_config.model_type

        planned = compiled.weight_bytes
        compiled.find_formats()
        ledger.reserve(config.served_name, compiled.weight_bytes - planned, "its weights")
        with numa.interleaving():
            program_key = [build.context, build.program_key()]
            compiled.compile(executor, cache, build.compile_programs, program_key)
        return model, state


def _load(
    build: Build, state: DeviceState, ledger: Ledger
) -> tuple[DeviceState, dict[str, LoadedProgram]]:
    config, compiled, kv = build.config, build.compiled, build.kv
    num_blocks, adapters = state.num_blocks, state.adapters
    with as_load_errors(config):
        arenas = sum(program.arena_bytes for program in compiled.programs)
        needed = sum((build.host_memory(num_blocks) | {"programs": arenas}).values())
        ledger.reserve(config.served_name, needed - ledger.held(config.served_name), "its programs")
        caches = allocate_caches({**build.working_caches, **(kv.buffers(num_blocks) if kv else {})})
        state = replace(state, caches=caches)
        npu = NPUS.get(config.npu or "host")
        roofline = npu and Roofline(
            build.network, config, npu.peak, compiled.usual_format, compiled.programs
        )
        programs = compiled.load(
            caches | (adapters.arrays if adapters else {}),
            {**build.id_limits, **(kv.stored_blocks(num_blocks) if kv else {})},
            kv.call_rules(num_blocks) if kv else None,
            roofline.seconds if roofline else None,
        )
        if check := build.check:
            worker = build.create_worker(build, state, programs)
            compiled.check_once(lambda: check(build, worker, state.context))
            for program in programs.values():
                program.stats = ProgramStats()
        logger.info(_summary(build, state))
        return state, programs


def made_up_worker(build: Build, num_blocks: int, executor: Executor) -> Worker:
    """For timing its steps with nothing but its config. It has no adapters."""
    build = replace(build, check=None)
    with as_load_errors(build.config):
        build.compiled.make_up(executor, build.compile_programs())
    state = DeviceState(num_blocks, build.context, {}, None)
    return build.create_worker(build, *_load(build, state, Ledger(sys.maxsize)))


def start_once(config: ModelConfig, executor: Executor, cache: CompileCache) -> None:
    """This fills the cache, and shows that the model lacks nothing."""
    build = build_model(ModelSource(config))
    if build.draft:
        check_tokenizers(build, build.draft)
    for each in filter(None, (build.draft, build)):
        _load_alone(each, executor, cache)


@contextmanager
def as_load_errors(config: ModelConfig) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError as error:
        raise LoadError(f"Cannot load {config.served_name}: {error}; {_SMALLER}.") from error
    except DeviceError as error:
        raise LoadError(f"The device cannot run {config.served_name}: {error}.") from error


def _summary(build: Build, state: DeviceState) -> str:
    config, weights = build.config, build.compiled.summary
    if not build.kv:
        return f"{config.served_name}: {weights}, {build.inputs_summary}"
    device = "" if config.on_host else f" on {config.tensor_parallel_size} {config.npu}"
    kind = "int8 KV" if config.kv_format == "int8" else "KV"
    limited = " (all that the KV pool holds)" if state.context < build.context else ""
    return (
        f"{config.served_name}{device}: {weights}, a context of {state.context} tokens{limited}, "
        f"{state.num_blocks} {kind} blocks of {config.block_size} tokens "
        f"(up to {format_bytes(build.kv.nbytes(state.num_blocks))})"
    )

"""Loads several models, of any kinds, into one device's memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from npu_engine.compiler.cache import CompileCache
from npu_engine.config import ModelConfig
from npu_engine.device.executors import Executor
from npu_engine.device.ledger import Ledger
from npu_engine.errors import DeviceError, LoadError, OutOfMemoryError
from npu_engine.models.families.exported import EXPORTED
from npu_engine.tasks.forecasting.loader import ForecastLoader
from npu_engine.tasks.generation.loader import DecoderLoader
from npu_engine.tasks.model_loader import Loader, Started
from npu_engine.tasks.origin import Origin
from npu_engine.tasks.planning.planner import Plan, Planner
from npu_engine.tasks.pooling.loader import PoolingLoader
from npu_engine.tasks.speech.ctc import CtcLoader
from npu_engine.tasks.speech.whisper import WhisperLoader
from npu_engine.tasks.vision.encoder_loader import MediaEncoderLoader
from npu_engine.tasks.vision.loader import VisionLoader

_SMALLER = "lower --max-model-len, --max-num-seqs or --prefill-chunk-size, or free some memory"


def load_models(
    configs: Sequence[ModelConfig], executor: Executor, ledger: Ledger, cache: CompileCache
) -> list[tuple[Started, Plan]]:
    names = [config.served_name for config in configs]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise LoadError(f"Two models are called {repeated}; name them with --served-model-name.")

    planner = Planner([Origin(config) for config in configs], loader_for, ledger.free)
    plans = [planner.plan(index) for index in range(len(configs))]
    if misfits := [plan for plan in plans if not plan.fits]:
        raise LoadError(max(misfits, key=lambda plan: len(plan.remedies)).problem)
    pools = [
        (loader, each.pool)
        for loader, each in zip(planner.loaders, planner.allotments, strict=True)
    ]
    for loader, pool in pools:
        with advising(loader.config):
            ledger.reserve(sum(loader.host_memory(pool).values()), "the host to emulate it")
    started = []
    for loader, pool in pools:
        with advising(loader.config):
            loader.compile(executor, cache)
            arenas = sum(program.arena_bytes for program in loader.compiled.programs)
            ledger.reserve(arenas - loader.host_memory(pool)["programs"], "its programs")
            started.append(loader.start(pool))
    return list(zip(started, plans, strict=True))


def loader_for(origin: Origin) -> Loader:
    """The task is read from the model."""
    spec = origin.describe()
    if spec.encoder and spec.encoder.mel_bins:
        return WhisperLoader(origin, spec)
    return sizing_loader_for(origin)


def sizing_loader_for(origin: Origin) -> Loader:
    """It needs no tokenizer. What Whisper takes from its own does not change its size."""
    spec = origin.describe()
    if origin.family is EXPORTED:
        return MediaEncoderLoader(origin)
    if origin.family.vision:
        return VisionLoader(origin, spec)
    if spec.features:
        return ForecastLoader(origin, spec)
    if spec.waveform:
        return CtcLoader(origin, spec)
    if not spec.causal or (origin.checkpoint.has_modules and not spec.encoder):
        return PoolingLoader(origin)
    return DecoderLoader(origin, spec)


@contextmanager
def advising(config: ModelConfig) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError as error:
        raise LoadError(f"Cannot load {config.served_name}: {error}; {_SMALLER}.") from error
    except DeviceError as error:
        raise LoadError(f"The device cannot run {config.served_name}: {error}.") from error

"""Loads several models, of any kinds, into one device's memory."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from npu_engine.compiler.cache import CompileCache
from npu_engine.config import ModelConfig
from npu_engine.device.runtime import Device
from npu_engine.errors import DeviceError, LoadError, OutOfMemoryError
from npu_engine.tasks.compiled import Origin
from npu_engine.tasks.generation.loader import DecoderLoader
from npu_engine.tasks.job import Task
from npu_engine.tasks.pooling.loader import EncoderLoader, PoolingLoader
from npu_engine.tasks.served import ServedModel
from npu_engine.tasks.speech.ctc import CtcLoader
from npu_engine.tasks.speech.whisper import WhisperLoader

# Of the memory that the weights leave: what the pools take by default, since the prefix cache
# fills them in time, and what they may take so that one full context fits.
_USUAL_SHARE = 0.25
_LARGEST_SHARE = 0.75


def load_models(
    configs: Sequence[ModelConfig], device: Device, cache: CompileCache
) -> list[tuple[ServedModel, Task]]:
    names = [config.served_name for config in configs]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise LoadError(f"Two models are called {repeated}; name them with --served-model-name.")

    loaders = []
    for config in configs:
        with _advising(config, "choose a smaller model or --quantization, or free some memory"):
            loaders.append(_loader_for(Origin(config), device))
    for loader in loaders:
        remedy = "lower --max-model-len, --max-num-seqs, --prefill-chunk-size or --max-loras"
        with _advising(loader.config, remedy):
            loader.compile(cache)

    decoders = [loader for loader in loaders if isinstance(loader, DecoderLoader)]
    stated = sum(each.kv.nbytes(pool) for each in decoders if (pool := each.config.num_kv_blocks))
    sharing = sum(each.config.num_kv_blocks is None for each in decoders)
    share = (device.ledger.free - stated) // max(sharing, 1)
    models: list[tuple[ServedModel, Task]] = []
    for loader in loaders:
        with _advising(loader.config, "lower --num-kv-blocks, or free some memory"):
            if isinstance(loader, DecoderLoader):
                pool = loader.config.num_kv_blocks or _default_blocks(loader, share)
                models.append(loader.start(pool))
            else:
                models.append(loader.start())
    return models


def _loader_for(origin: Origin, device: Device) -> DecoderLoader | EncoderLoader:
    """The task is read from the model."""
    spec = origin.describe()
    if spec.waveform:
        return CtcLoader(origin, spec, device)
    if spec.encoder and spec.encoder.mel_bins:
        return WhisperLoader(origin, spec, device)
    if not spec.causal or (origin.checkpoint.has_modules and not spec.encoder):
        return PoolingLoader(origin, device)
    return DecoderLoader(origin, spec, device)


def _default_blocks(loader: DecoderLoader, share: int) -> int:
    def fitting(sequences: int, fraction: float) -> int:
        pools = range(1, sequences * loader.kv.blocks_per_sequence + 1)
        return bisect_right(pools, share * fraction, key=loader.kv.nbytes)

    return max(fitting(loader.config.max_num_seqs, _USUAL_SHARE), fitting(1, _LARGEST_SHARE), 1)


@contextmanager
def _advising(config: ModelConfig, remedy: str) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError as error:
        raise LoadError(f"Cannot load {config.served_name}: {error}; {remedy}.") from error
    except DeviceError as error:
        raise LoadError(f"The device cannot run {config.served_name}: {error}.") from error

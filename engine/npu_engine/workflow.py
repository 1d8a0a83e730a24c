"""What can be done with a model before it is served: plan it, simulate it, compile it."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from npu_engine.compiler import artifact
from npu_engine.compiler.cache import CompileCache
from npu_engine.compiler.weights import with_progress
from npu_engine.config import ModelConfig
from npu_engine.device import host
from npu_engine.device.executors import create_executor
from npu_engine.device.npus import NPUS
from npu_engine.errors import LoadError
from npu_engine.tasks.generation.loader import DecoderLoader
from npu_engine.tasks.loading import advising, loader_for, sizing_loader_for
from npu_engine.tasks.origin import Origin
from npu_engine.tasks.planning.host_peak import measure_host
from npu_engine.tasks.planning.planner import Plan, Planner
from npu_engine.tasks.planning.roofline import Roofline
from npu_engine.tasks.planning.simulation import Forecast, Simulation, Traffic


def plan(*models: ModelConfig) -> list[Plan]:
    """How an `Engine` would serve them together. It reads no weights and no tokenizer."""
    planner = Planner(list(map(Origin, models)), sizing_loader_for, host.available_memory())
    return [planner.plan(index, count_devices=True) for index in range(len(models))]


def simulate(model: ModelConfig, traffic: Traffic, threads: int | None = None) -> Forecast:
    """Estimates a decoder's speed under load. On the host, its peaks are measured on `threads`."""
    origin = Origin(replace(model, enable_prefix_caching=False))
    planner = Planner([origin], sizing_loader_for, host.available_memory())
    (loader,), (allotment,) = planner.loaders, planner.allotments
    if not isinstance(loader, DecoderLoader) or loader.network.encoder:
        raise LoadError(f"Only decoders can be simulated, and {model.served_name} has an encoder.")
    if model.speculative_ngram:
        raise LoadError("Speculation cannot be simulated, since its gain depends on the text.")
    if problem := planner.plan(0).problem:
        raise LoadError(problem)
    config = loader.config
    if config.on_host:
        peak = measure_host(create_executor("native", threads), config)
    else:
        peak = NPUS[str(config.npu)].peak
    roofline = Roofline(loader.network, config, peak)
    return Simulation(loader, allotment.pool, roofline, traffic).forecast()


def compile_model(model: ModelConfig, folder: str | os.PathLike[str]) -> None:
    """Writes an artifact, which replaces an earlier one there only when it is complete.

    It keeps the settings that shape programs, and `num_kv_blocks`. The rest are for each start.
    """
    # On the host, whether it fits is for the machine that serves it to say.
    planner = Planner([Origin(model)], loader_for, sys.maxsize)
    if problem := planner.plan(0).problem:
        raise LoadError(problem)
    (loader,) = planner.loaders
    checkpoint, compiled = loader.origin.checkpoint, loader.compiled
    if loader.origin.artifact:
        raise LoadError(f"{checkpoint.name} is already compiled; name the model that it came from.")
    with artifact.writing(Path(folder).expanduser()) as new, advising(model):
        loader.prepare()
        for name in ("generation_config.json", "tokenizer_config.json"):
            checkpoint.settings(name)
        for path in checkpoint.small_files():
            (new / artifact.MODEL / path).parent.mkdir(exist_ok=True)
            shutil.copyfile(checkpoint.folder / path, new / artifact.MODEL / path)
        names = with_progress(compiled.weights, "Converting weights")
        artifact.write_weights(new, ((name, compiled.read(name)) for name in names))
        settings = loader.config.compiled_settings | {"num_kv_blocks": model.num_kv_blocks}
        source = Path(checkpoint.name).name if Path(checkpoint.name).exists() else checkpoint.name
        artifact.write_manifest(new, source, settings)
        _start_once(ModelConfig(new, name=model.served_name))


def _start_once(config: ModelConfig) -> None:
    """This fills the artifact's cache, and shows that it lacks nothing."""
    loader = loader_for(Origin(config))
    loader.compile(create_executor("native", 1), CompileCache())
    if isinstance(loader, DecoderLoader):
        loader.start(max(loader.kv.least_pool, loader.kv.blocks_per_sequence))
    else:
        loader.start(0)

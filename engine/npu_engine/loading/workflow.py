"""What can be done with a model before it is served: pull, plan, simulate or compile it."""

import math
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from npu_engine.config import ModelConfig
from npu_engine.device import host
from npu_engine.device.executors import create_executor
from npu_engine.errors import LoadError
from npu_engine.loading.builders import build_model
from npu_engine.loading.loader import as_load_errors, made_up_worker, start_once
from npu_engine.loading.planner import Plan, Planner
from npu_engine.loading.source import ModelSource
from npu_engine.npu.profiles import NPUS
from npu_engine.npu.roofline import Roofline
from npu_engine.npu.simulation import Clock, Forecast, RooflineClock, Simulation
from npu_engine.npu.traffic import Traffic
from npu_engine.pipelines.decoding.calibration import MeasuredClock
from npu_engine.progress import track
from npu_engine.weights import artifact
from npu_engine.weights.cache import CompileCache


def pull(model: ModelConfig) -> None:
    """Downloads all that serving it reads. An unsupported type is refused from its config."""
    ModelSource(model).fetch_all()


def plan(*models: ModelConfig) -> list[Plan]:
    """How an `Engine` would serve them together. It reads no weights and no tokenizer."""
    planner = Planner(list(map(ModelSource, models)), host.available_memory())
    return [planner.plan(index, count_devices=True) for index in range(len(models))]


def simulate(model: ModelConfig, traffic: Traffic, threads: int | None = None) -> Forecast:
    """Estimates a decoder's speed under load. On the host, it times real steps on `threads`."""
    caches = model.enable_prefix_caching and any(each.shared for each in traffic.arrivals)
    source = ModelSource(replace(model, enable_prefix_caching=caches))
    planner = Planner([source], host.available_memory())
    (build,), (share,) = planner.builds, planner.shares
    if not build.kv or not source.pipeline.startswith("generate"):
        raise LoadError(f"Only decoders can be simulated, and {model.served_name} has an encoder.")
    if model.speculates:
        raise LoadError("Speculation cannot be simulated, since its gain depends on the text.")
    if problem := planner.plan(0).problem:
        raise LoadError(problem)
    config, context = build.config, build.kv.context(share.num_blocks)
    traffic.check_fit(context)
    clock: Clock
    if config.on_host:
        timed = build_model(source.changed(enable_prefix_caching=False, enable_lora=False))
        worker = made_up_worker(timed, share.num_blocks, create_executor("native", threads))
        clock = MeasuredClock(
            worker, config, context, batch=max(min(config.max_num_seqs, share.num_blocks // 2), 1)
        )
    else:
        peak, layer_format = NPUS[str(config.npu)].peak, build.compiled.usual_format
        clock = RooflineClock(config, Roofline(build.network, config, peak, layer_format))
    return Simulation(config, build.kv, share.num_blocks, clock, traffic).forecast()


def compile_model(model: ModelConfig, folder: str | os.PathLike[str]) -> None:
    """Writes an artifact, which replaces an earlier one there only when it is complete.

    It keeps the settings that shape programs, and `num_kv_blocks`. The rest are for each start.
    """
    # On the host, whether it fits is for the machine that serves it to say.
    planner = Planner([ModelSource(model)], sys.maxsize)
    if problem := planner.plan(0).problem:
        raise LoadError(problem)
    (build,) = planner.builds
    checkpoint, compiled = build.source.checkpoint, build.compiled
    if build.source.artifact:
        raise LoadError(f"{checkpoint.name} is already compiled; name the model that it came from.")
    with artifact.writing(Path(folder).expanduser()) as new, as_load_errors(model):
        build.check_small_files()
        for name in ("generation_config.json", "tokenizer_config.json"):
            checkpoint.settings(name)
        for path in checkpoint.small_files():
            (new / artifact.MODEL / path).parent.mkdir(exist_ok=True)
            shutil.copyfile(checkpoint.folder / path, new / artifact.MODEL / path)
        compiled.find_formats()
        names = track(compiled.weights, "converting")
        artifact.write_weights(new, ((name, compiled.read(name)) for name in names))
        settings = build.config.compiled_settings | {"num_kv_blocks": model.num_kv_blocks}
        source = Path(checkpoint.name).name if Path(checkpoint.name).exists() else checkpoint.name
        artifact.write_manifest(new, source, settings, compiled.formats)
        stored = ModelConfig(new, name=model.served_name)
        cache = CompileCache(max_gib=math.inf)  # Its limit is for the servers that fill it to say.
        start_once(stored, create_executor("native", 1), cache)

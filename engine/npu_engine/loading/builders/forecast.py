"""Forecasters: encoder-decoders whose inputs are features, and whose heads are not sampled."""

from dataclasses import replace
from functools import partial

import numpy as np

from npu_engine.compiler.trace import TracedModule
from npu_engine.loading.build import Build, DeviceState
from npu_engine.loading.builders.common import Programs, decode_worker, decoder_build
from npu_engine.loading.source import ModelSource
from npu_engine.models.decoder import Decoder
from npu_engine.models.forecaster import Forecaster, QuantileForecaster
from npu_engine.models.spec import ForecasterSpec, QuantileForecasterSpec
from npu_engine.npu.caches import cache_buffer, caching_layers
from npu_engine.npu.rules import apply_device_rules
from npu_engine.pipelines.decoding.sampler import HeadIO
from npu_engine.pipelines.forecast.model import SamplingForecastModel, write_features
from npu_engine.pipelines.forecast.quantile_runner import QuantileRunner, compile_programs
from npu_engine.pipelines.forecast.quantiles import QuantileForecastModel
from npu_engine.pipelines.tracing import vectors
from npu_engine.runtime.batching import BatchWorker


def build_forecaster(source: ModelSource) -> Build:
    if min(source.model_config.lags_sequence) < 1:
        raise ValueError("its lags must be at least 1")
    spec = source.describe(ForecasterSpec)
    inputs = {"features": vectors(source.model_config.feature_size)}

    def trace_head(decoder: Decoder) -> TracedModule:
        return TracedModule(decoder, "head", {"hidden": vectors(spec.width)}, ["parameters"])

    def create_model(build: Build, state: DeviceState) -> SamplingForecastModel:
        names = (f"categories.{index}.weight" for index in range(len(spec.categories)))
        tables = [build.compiled.read(name).numpy().copy() for name in names]
        return SamplingForecastModel(
            build.config.served_name, state.context, source.model_config, tables
        )

    build = decoder_build(
        source,
        Forecaster(spec),
        create_model,
        inputs=inputs,
        encoder_inputs=inputs,
        trace_head=trace_head,
    )
    return replace(
        build, create_worker=partial(decode_worker, write_inputs=write_features, head=HeadIO())
    )


def build_quantile_forecaster(source: ModelSource) -> Build:
    spec, horizon = source.describe(QuantileForecasterSpec), source.context()
    network = QuantileForecaster(spec)
    config = apply_device_rules(source.config, network)

    def create_worker(build: Build, _: DeviceState, programs: Programs) -> BatchWorker:
        register = np.zeros((0, spec.width), np.float32)
        if spec.has_register:
            register = build.compiled.read("register.weight").numpy().copy()
        return BatchWorker(QuantileRunner(programs, spec, register))

    return Build(
        source=source,
        config=config,
        network=network,
        context=horizon,
        inputs_summary=f"up to {horizon} steps from the last {spec.history} values",
        working_caches={
            name: cache_buffer(layer.spec, config.float_format, 1, layer.kv_context)
            for name, layer in caching_layers(network, "").items()
        },
        compile_programs=partial(compile_programs, network, spec),
        num_programs=4,
        activation_bytes=2 * spec.row_bytes * spec.encoder.context,
        id_limits={"tokens": spec.tokens.vocab_size, "positions": spec.encoder.context},
        create_model=lambda _, __: QuantileForecastModel(config.served_name, horizon, spec),
        create_worker=create_worker,
    )

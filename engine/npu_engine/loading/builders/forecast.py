"""A forecaster: an encoder-decoder whose inputs are features, and whose head is not sampled."""

from dataclasses import replace
from functools import partial

from npu_engine.compiler.trace import TracedModule
from npu_engine.loading.build import Build, DeviceState
from npu_engine.loading.builders.common import decode_worker, decoder_build
from npu_engine.loading.source import ModelSource
from npu_engine.models.decoder import Decoder
from npu_engine.models.forecaster import Forecaster
from npu_engine.models.spec import ForecasterSpec
from npu_engine.pipelines.decoding.sampler import HeadIO
from npu_engine.pipelines.forecast.model import ForecastModel, write_features
from npu_engine.pipelines.tracing import vectors


def build_forecaster(source: ModelSource) -> Build:
    if min(source.model_config.lags_sequence) < 1:
        raise ValueError("its lags must be at least 1")
    spec = source.describe(ForecasterSpec)
    inputs = {"features": vectors(source.model_config.feature_size)}

    def trace_head(decoder: Decoder) -> TracedModule:
        return TracedModule(decoder, "head", {"hidden": vectors(spec.width)}, ["parameters"])

    def create_model(build: Build, state: DeviceState) -> ForecastModel:
        names = (f"categories.{index}.weight" for index in range(len(spec.categories)))
        tables = [build.compiled.read(name).numpy().copy() for name in names]
        return ForecastModel(build.config.served_name, state.context, source.model_config, tables)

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

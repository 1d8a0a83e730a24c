"""A function for each pipeline, which says what a model of it needs: see `Build`."""

from collections.abc import Callable

from npu_engine.loading.build import Build
from npu_engine.loading.builders import encode, forecast, generate, transcribe
from npu_engine.loading.source import ModelSource
from npu_engine.models.family import Pipeline

_BUILDERS: dict[Pipeline, Callable[[ModelSource], Build]] = {
    "generate": generate.build_text,
    "generate_from_images": generate.build_vision,
    "seq2seq": generate.build_seq2seq,
    "encode_text": encode.build_text,
    "encode_media": encode.build_media,
    "whisper": transcribe.build_whisper,
    "ctc": transcribe.build_ctc,
    "forecast": forecast.build_forecaster,
}


def build_model(source: ModelSource) -> Build:
    with source.checkpoint.reading("config.json"):
        return _BUILDERS[source.pipeline](source)

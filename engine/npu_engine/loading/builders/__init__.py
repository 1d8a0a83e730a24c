"""A function for each pipeline, which says what a model of it needs: see `Build`."""

from collections.abc import Callable
from dataclasses import replace

from npu_engine.loading.build import Build
from npu_engine.loading.builders import draft, encode, forecast, generate, transcribe
from npu_engine.loading.source import ModelSource
from npu_engine.models.family import Pipeline


def _build_traced(source: ModelSource) -> Build:
    # Imported here since it takes a second, which other families need not wait.
    from npu_engine.loading.builders.traced import build_traced

    return build_traced(source)


_BUILDERS: dict[Pipeline, Callable[[ModelSource], Build]] = {
    "generate": generate.build_text,
    "generate_traced": _build_traced,
    "generate_from_images": generate.build_vision,
    "seq2seq": generate.build_seq2seq,
    "encode_text": encode.build_text,
    "encode_media": encode.build_media,
    "whisper": transcribe.build_whisper,
    "ctc": transcribe.build_ctc,
    "forecast": forecast.build_forecaster,
    "forecast_quantiles": forecast.build_quantile_forecaster,
}


def build_model(source: ModelSource) -> Build:
    with source.checkpoint.reading("config.json"):
        build = _BUILDERS[source.pipeline](source)
    if source.draft is None:
        return build
    small = build_model(draft.draft_source(build, source.draft))
    return replace(build, draft=draft.check_draft(build, small))

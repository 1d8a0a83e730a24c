"""A function for each pipeline, which says what a model of it needs: see `Build`."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec

from npu_engine.errors import LoadError
from npu_engine.loading.build import Build
from npu_engine.loading.builders import (
    draft,
    encode,
    forecast,
    generate,
    images,
    states,
    transcribe,
)
from npu_engine.loading.source import ModelSource
from npu_engine.models.family import Pipeline


def _build_traced(source: ModelSource) -> Build:
    # Imported here since it takes a second, which other families need not wait.
    from npu_engine.loading.builders.traced import build_traced

    return build_traced(source)


def _build_diffusion(source: ModelSource) -> Build:
    if find_spec("diffusers") is None:
        raise LoadError(
            f"{source.checkpoint.name} needs diffusers; run pip install '.[diffusion]'."
        )
    from npu_engine.loading.builders.diffusion import build_diffusion

    return build_diffusion(source)


_BUILDERS: dict[Pipeline, Callable[[ModelSource], Build]] = {
    "generate": generate.build_text,
    "generate_traced": _build_traced,
    "generate_from_images": generate.build_vision,
    "seq2seq": generate.build_seq2seq,
    "encode_text": encode.build_text,
    "encode_media": encode.build_media,
    "states": states.build_states,
    "detect": images.build_detector,
    "depth": images.build_depth_estimator,
    "diffusion": _build_diffusion,
    "whisper": transcribe.build_whisper,
    "ctc": transcribe.build_ctc,
    "forecast": forecast.build_forecaster,
    "forecast_quantiles": forecast.build_quantile_forecaster,
}


def build_model(source: ModelSource) -> Build:
    with source.checkpoint.reading("config.json"):
        build = _BUILDERS["generate_traced" if source.is_traced else source.pipeline](source)
    if source.draft is None:
        return build
    small = build_model(draft.draft_source(build, source.draft))
    return replace(build, draft=draft.check_draft(build, small))

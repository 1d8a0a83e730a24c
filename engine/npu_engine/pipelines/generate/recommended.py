"""The sampling that a checkpoint's generation_config.json recommends."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from npu_engine.errors import InvalidRequestError
from npu_engine.pipelines.decoding.params import SamplingParams

_FIELDS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


def recommended_sampling(stated: Mapping[str, Any]) -> dict[str, Any]:
    """Raises ValueError for a setting that no request could have."""
    settings = {name: stated[name] for name in _FIELDS if stated.get(name) is not None}
    if stated.get("do_sample") is False:
        settings["temperature"] = 0.0
    for name, value in settings.items():
        if type(value) not in (int, float):
            raise ValueError(f"{name} must be a number, not {value!r:.100}")
    try:
        SamplingParams(**settings)
    except InvalidRequestError as error:
        raise ValueError(str(error)) from error
    return settings


def with_recommended(params: SamplingParams, recommended: Mapping[str, Any]) -> SamplingParams:
    unset = {name: value for name, value in recommended.items() if not params.states(name)}
    return replace(params, **unset) if unset else params

"""The decoding that a checkpoint's generation_config.json recommends."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from npu_engine.errors import InvalidRequestError
from npu_engine.pipelines.decoding.params import SamplingParams

_FILTERS = ("temperature", "top_p", "top_k", "min_p")
_SEARCH = ("num_beams", "length_penalty", "early_stopping")


def recommended_sampling(stated: Mapping[str, Any]) -> dict[str, Any]:
    """Raises ValueError for a setting that no request could have."""
    settings = _given(stated, *_FILTERS, "repetition_penalty")
    if stated.get("do_sample") is False:
        settings["temperature"] = 0.0
    return _checked(settings)


def recommended_search(stated: Mapping[str, Any], num_prompt_tokens: int) -> dict[str, Any]:
    """All that an encoder-decoder's checkpoint asks for, given its decoder's prompt.

    Its lengths count that prompt, or, if they are of new tokens, all of it but the start token.
    """
    samples = bool(stated.get("do_sample"))
    settings = _given(stated, "repetition_penalty", "no_repeat_ngram_size")
    settings |= _given(stated, *_FILTERS) if samples else {"temperature": 0.0}
    settings |= {} if samples else {"num_beams": 1} | _given(stated, *_SEARCH)
    for edge, least in (("min", 0), ("max", 1)):
        for key, counted in ((f"{edge}_length", 0), (f"{edge}_new_tokens", 1)):
            for length in _given(stated, key).values():
                settings[f"{edge}_tokens"] = max(length + counted - num_prompt_tokens, least)
    return _checked(settings)


def with_recommended(params: SamplingParams, recommended: Mapping[str, Any]) -> SamplingParams:
    """Whatever the request states wins, so one that asks for sampling gets no beams."""
    unset = {name: value for name, value in recommended.items() if not params.states(name)}
    if params.states("num_beams") and params.num_beams > 1:
        unset = {name: value for name, value in unset.items() if name not in _FILTERS}
    elif params.unfit_for_beams or (params.states("temperature") and params.temperature):
        unset.pop("num_beams", None)
    if "num_beams" in recommended and (params.top_p < 1 or params.top_k > 0 or params.min_p):
        unset.pop("temperature", None)  # A filter would do nothing to the checkpoint's search.
    if params.stop_strings or params.stop_token_ids:
        unset.pop("min_tokens", None)  # It would hold those off too.
    if "max_tokens" in unset:
        unset["max_tokens"] = max(unset["max_tokens"], params.min_tokens)
    if "min_tokens" in unset and params.max_tokens is not None:
        unset["min_tokens"] = min(unset["min_tokens"], params.max_tokens)
    return replace(params, **unset) if unset else params


def _given(stated: Mapping[str, Any], *names: str) -> dict[str, Any]:
    given = {name: stated[name] for name in names if stated.get(name) is not None}
    for name, value in given.items():
        if type(value) not in (int, float) and name != "early_stopping":
            raise ValueError(f"{name} must be a number, not {value!r:.100}")
    return given


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    try:
        SamplingParams(**settings)
    except InvalidRequestError as error:
        raise ValueError(str(error)) from error
    return settings

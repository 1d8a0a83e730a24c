"""A decoder that is compiled from transformers' own module, and then checked against it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from npu_engine.compiler.rows.graph import UntraceableError
from npu_engine.device.arrays import Array
from npu_engine.errors import LoadError, summarize
from npu_engine.loading.build import Build
from npu_engine.loading.builders.common import decoder_build
from npu_engine.loading.builders.generate import build_vision, text_model
from npu_engine.loading.builders.states import build_behind_tower
from npu_engine.loading.source import ModelSource
from npu_engine.models.decoder import StatesHead
from npu_engine.models.towers.vision import Vision
from npu_engine.models.traced.decoder import TracedDecoder
from npu_engine.models.traced.parameters import TracedReader
from npu_engine.models.traced.reference import reference_logits
from npu_engine.pipelines.decoding.forced import forced_logits
from npu_engine.runtime.job import Worker
from npu_engine.weights.checkpoint import Checkpoint

_PROMPT_TOKENS, _CHECKED_TOKENS = 4, 12
# How far the logits may be from the module's, as a share of their spread. Both sides have the same
# rounded weights, so this allows only for the rounding of matrix inputs and of the KV cache.
_TOLERANCES, _QUANTIZED_TOLERANCE = {"float32": 0.002, "bfloat16": 0.1}, 0.2

_TRACES = WeakKeyDictionary[Checkpoint, dict[tuple[int, bool], TracedDecoder]]()


def build_traced(source: ModelSource) -> Build:
    if source.family.is_headless:
        build = build_vision(source.changed(enable_lora=False), _trace_headless, build_behind_tower)
    elif source.family.vision:
        build = build_vision(source, _trace)
    else:
        build = decoder_build(source, _trace(source), text_model)
    assert isinstance(build.network, TracedDecoder)
    reader = TracedReader(source.checkpoint, build.network, partial(_module, source))
    return replace(build, parameters=reader, check=None if source.family.is_headless else _check)


def _module(source: ModelSource) -> Any:
    return source.meta_model(attention="eager")


def _trace(source: ModelSource, vision: Vision | None = None) -> TracedDecoder:
    """The planner tries many settings, and most of them leave the trace as it is."""
    traces = _TRACES.setdefault(source.checkpoint, {})
    if (settings := (source.context(), source.config.enable_lora)) not in traces:
        with _refusing(source):
            traces[settings] = TracedDecoder(_module(source), *settings, vision)
    return traces[settings]


def _trace_headless(source: ModelSource, vision: Vision) -> TracedDecoder:
    decoder = _trace(source, vision)
    decoder.head = StatesHead(decoder.spec.width, None)
    return decoder


def _check(build: Build, worker: Worker, context: int) -> None:
    source, decoder = build.source, build.network
    assert isinstance(decoder, TracedDecoder)
    seeded = np.random.default_rng(0)
    tokens = seeded.integers(decoder.spec.head.outputs, size=min(_CHECKED_TOKENS, context)).tolist()
    with _refusing(source):
        expected = reference_logits(_module(source), decoder, build.compiled.read, tokens).numpy()
        actual = forced_logits(worker, tokens, _PROMPT_TOKENS)
        # The median, since rounding may send one token to another expert.
        error = median(map(_distance, actual, expected[-len(actual) :]))
        formats = (build.compiled.usual_format, build.config.kv_format)
        if not error <= max(_TOLERANCES.get(each, _QUANTIZED_TOLERANCE) for each in formats):
            raise UntraceableError(f"its logits differ from transformers' by {error:.1%}")


def _distance(actual: Array, expected: Array) -> float:
    is_offered = expected > -1e30  # A model may rule some tokens out.
    return float((actual - expected)[is_offered].std() / (expected[is_offered].std() + 1e-12))


@contextmanager
def _refusing(source: ModelSource) -> Iterator[None]:
    """The module may fail in any way on tensors that hold no values."""
    try:
        yield
    except LoadError:
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, UntraceableError) else ""
        raise LoadError(
            f"{source.checkpoint.name} ({source.model_config.model_type}) cannot be compiled, "
            f"since {reason or f'its code fails when traced ({summarize(error)})'}; "
            "docs/models.md lists the types that can."
        ) from error

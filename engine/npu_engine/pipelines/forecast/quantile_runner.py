"""Runs a forecaster of quantiles, one series at a time: patches, the encoder, one decode step."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_engine.compiler.link import link
from npu_engine.compiler.trace import Input, TracedModule
from npu_engine.device.arrays import Array
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.attention import CROSS_TABLE, GLOBAL_TABLE
from npu_engine.models.forecaster import QuantileForecaster
from npu_engine.models.spec import QuantileForecasterSpec
from npu_engine.pipelines.tracing import INT, trace_body, vectors
from npu_engine.runtime.batching import BatchItem

_MASKED = -1e6  # As a key's bias, it leaves that key no weight.
_FLAT_SCALE = 1e-5  # Of a series that never changes.


@dataclass(eq=False)
class SeriesItem(BatchItem):
    """Its result is [quantiles, steps]."""

    values: Array  # NaN is a value that is missing.
    steps: int


def compile_programs(network: QuantileForecaster, spec: QuantileForecasterSpec) -> list[Program]:
    hidden, heads = vectors(spec.width), spec.encoder.layers[0].mixer.heads
    features = {"features": vectors(2 * spec.patches.size)}
    written = {"hidden": hidden, "positions": INT, CROSS_TABLE: Input(("batch", 1), INT.dtype)}
    by_patch = {
        "embed": TracedModule(network, "encoder.embed", features, ["embeddings"]),
        "encode": trace_body(
            network, "encoder.body", {GLOBAL_TABLE: 1}, {"key_bias": vectors(heads)}
        ),
        "cross_kv": TracedModule(network, "cross_kv", written, []),
    }
    decode = [
        TracedModule(network, "embed", {"tokens": INT, "positions": INT}, ["embeddings"]),
        trace_body(
            network, "body", {GLOBAL_TABLE: 1, CROSS_TABLE: 1}, {"encoder_end": INT}, "features"
        ),
        TracedModule(network, "head", {"features": hidden}, ["quantiles"]),
    ]
    sizes = {"batch": 1, "tokens": spec.encoder.context}
    return [
        *(link(name, [module], sizes, pausable=True) for name, module in by_patch.items()),
        link("decode", decode, {"batch": 1, "tokens": 1}),
    ]


class QuantileRunner:
    batch_rows = batch_items = 1

    def __init__(
        self, programs: Mapping[str, LoadedProgram], spec: QuantileForecasterSpec, register: Array
    ) -> None:
        """`register` is [1, width], or [0, width] if the model has none."""
        self._programs, self._spec, self._register = programs, spec, register

    def run(self, items: Sequence[SeriesItem]) -> Iterator[None]:
        """Past the model's own horizon, each quantile goes on as a series, and all are pooled."""
        (item,), spec = items, self._spec
        result = yield from self._predict(item.values)
        while result.shape[1] < item.steps and np.isfinite(result).all():
            pooled = []
            for path in result:
                values = np.concatenate([item.values, path])[-spec.history :]
                pooled.append((yield from self._predict(values)))
            result = np.hstack([result, np.quantile(np.vstack(pooled), spec.quantiles, axis=0)])
        item.result = result[:, : item.steps]

    def _predict(self, values: Array) -> Generator[None, None, Array]:
        spec, size = self._spec, self._spec.patches.size
        loc, scale = np.nanmean(values), np.nanstd(values) or _FLAT_SCALE
        padded = np.pad((values - loc) / scale, (-len(values) % size, 0), constant_values=np.nan)
        patches = sliding_window_view(padded, size)[:: spec.patches.stride]
        observed = ~np.isnan(patches)
        features = np.hstack([np.where(observed, patches, 0), observed]).astype(np.float32)
        yield from self._call("embed", len(features), features=features)

        embeddings = np.vstack(
            [self._programs["embed"].read("embeddings")[: len(features)], self._register]
        )
        rows, heads = len(embeddings), spec.encoder.layers[0].mixer.heads
        is_seen = np.append(observed.any(axis=1), np.ones(len(self._register), bool))
        bias = np.where(is_seen, 0, _MASKED).astype(np.float32)[:, None].repeat(heads, axis=1)
        ends = np.full(rows, rows - 1, np.int32)
        yield from self._call("encode", rows, embeddings=embeddings, key_bias=bias, kv_end=ends)

        # Cross-attention knows no positions, so empty patches can simply be left out.
        hidden = self._programs["encode"].read("hidden")[:rows][is_seen]
        yield from self._call("cross_kv", len(hidden), hidden=hidden)
        tokens, end = np.array([[spec.start_token], [len(hidden) - 1]], np.int32)
        yield from self._call("decode", 1, tokens=tokens, encoder_end=end)
        scaled = self._programs["decode"].read("quantiles").reshape(-1, spec.steps)
        quantiles: Array = scaled.astype(float) * scale + loc
        return quantiles

    def _call(self, name: str, rows: int, **inputs: Array) -> Iterator[None]:
        """Each cache has one block, and positions start at 0."""
        program = self._programs[name]
        inputs |= dict.fromkeys((GLOBAL_TABLE, CROSS_TABLE), np.zeros((1, 1), np.int32))
        inputs["positions"] = np.arange(rows, dtype=np.int32)
        for each in program.inputs:
            program.write(each, inputs[each])
        yield from program.run_in_segments(rows)

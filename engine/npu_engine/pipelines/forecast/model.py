"""A served forecaster as callers see it, and the sample paths of one forecast."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.device.runtime import LoadedProgram
from npu_engine.errors import InvalidRequestError
from npu_engine.models.families.time_series import PARAMETERS
from npu_engine.pipelines.decoding.policy import Continue, Decision, Finish, Policy, Sample
from npu_engine.pipelines.decoding.sequence import DecodeJob, DecodeSequence, EncoderInput, Row
from npu_engine.pipelines.forecast.series import ScaledSeries, Series
from npu_engine.pipelines.served import ServedModel
from npu_engine.runtime.job import ResultJob, non_finite_error

MAX_SAMPLES, MAX_VALUES = 1000, 1_000_000
_BYTES_PER_STEP = 1024  # Of a path: its value and its distribution's parameters, each an array.


@dataclass(frozen=True)
class Prediction:
    """Arrays are [samples, steps], with one more axis if the series has several variables."""

    samples: Array
    # Of the distribution that each value was drawn from, as transformers gives them: unscaled.
    parameters: dict[str, Array]
    # By share, each [steps]: from a model that gives these, and so has no samples.
    quantiles: dict[float, Array] = field(default_factory=dict)

    def mean(self) -> Array:
        """For each step. The median stands in for it if there are no samples."""
        return self.quantiles[0.5] if self.quantiles else np.asarray(self.samples.mean(axis=0))

    def quantile(self, share: float) -> Array:
        """For each step. Between a model's own quantiles it is linear, and beyond them level."""
        if not self.quantiles:
            return np.asarray(np.quantile(self.samples, share, axis=0))
        by_step = zip(*self.quantiles.values(), strict=True)
        return np.array([np.interp(share, list(self.quantiles), values) for values in by_step])


class PathPolicy(Policy):
    """Draws one sample path. Its sequence's tokens only count the steps."""

    wanted_outputs = ("parameters",)

    def __init__(self, series: ScaledSeries, distribution: str, seed: Sequence[int]) -> None:
        self._series, self._distribution, self._seed = series, distribution, seed
        self.drawn: list[Array] = []
        self.parameters: list[dict[str, Array]] = []

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def features(self, step: int) -> Array:
        series = self._series
        scaled = [(value - series.loc) / series.scale for value in self.drawn[:step]]
        return series.decoder_input(np.vstack([series.history, *scaled]), step)

    def decide(self, sample: Sample) -> Decision:
        kind, series, outputs = self._distribution, self._series, sample.outputs["parameters"]
        if not np.isfinite(outputs).all():
            raise non_finite_error()
        names = PARAMETERS[kind]
        raw = dict(zip(names, outputs.astype(float).reshape(len(names), -1), strict=True))
        positive = {name: (x + np.sqrt(x * x + 4)) / 2 for name, x in raw.items()}
        if kind == "negative_binomial":
            given = raw | {"total_count": positive["total_count"]}
            rate = self._random.gamma(given["total_count"], np.exp(given["logits"]) * series.scale)
            value = self._random.poisson(np.minimum(rate, 1e18)).astype(float)
        else:
            given = raw | {"scale": np.maximum(positive["scale"], np.finfo(np.float32).eps)}
            if kind == "student_t":
                given["df"] = 2 + positive["df"]
                noise = self._random.standard_t(given["df"])
            else:
                noise = self._random.standard_normal(len(series.scale))
            value = series.loc + series.scale * (given["loc"] + given["scale"] * noise)
        self.drawn.append(value)
        self.parameters.append(given)
        return Finish() if len(self.drawn) == series.steps else Continue(0)


def write_features(program: LoadedProgram, rows: Sequence[Row]) -> None:
    program.write("features", np.stack([path.policy.features(step) for path, step in rows]))


class ForecastJob(DecodeJob, ResultJob[Prediction]):
    """Made by `SamplingForecastModel.forecast`."""

    def __init__(
        self, model: str, series: ScaledSeries, distribution: str, samples: int, seed: int
    ) -> None:
        self.model, self._distribution, past = model, distribution, series.encoder_input
        given = EncoderInput(
            hashlib.sha256(past.tobytes()).hexdigest(), len(past), {"features": past}
        )
        self._paths = [PathPolicy(series, distribution, [seed % 2**64, n]) for n in range(samples)]
        self.sequences = [DecodeSequence([0], path, encoder_input=given) for path in self._paths]
        self.nbytes = past.nbytes + samples * series.steps * _BYTES_PER_STEP

    def result(self) -> Prediction:
        def stacked(rows: list[list[Array]]) -> Array:
            array: Array = np.array(rows)
            return array[..., 0] if array.shape[-1] == 1 else array

        parameters = {
            name: stacked([[each[name] for each in path.parameters] for path in self._paths])
            for name in PARAMETERS[self._distribution]
        }
        return Prediction(stacked([path.drawn for path in self._paths]), parameters)


class ForecastModel(ServedModel):
    """`max_model_len` is the most steps that it forecasts."""

    quantile_range = (0.0, 1.0)  # The shares whose quantiles it can tell.

    def __init__(self, name: str, horizon: int) -> None:
        super().__init__(name, horizon, ["forecast"])

    def forecast(
        self, series: Series, samples: int | None = None, seed: int | None = None
    ) -> ResultJob[Prediction]:
        raise NotImplementedError


class SamplingForecastModel(ForecastModel):
    def __init__(
        self, name: str, horizon: int, config: Any, category_tables: Sequence[Array]
    ) -> None:
        super().__init__(name, horizon)
        self._config, self._tables = config, category_tables

    def forecast(
        self, series: Series, samples: int | None = None, seed: int | None = None
    ) -> ForecastJob:
        """With one seed, each path is the same however many there are."""
        config = self._config
        scaled = ScaledSeries(series, config, self._tables, self.max_model_len)
        samples = config.num_parallel_samples if samples is None else samples
        most = max(1, min(MAX_SAMPLES, MAX_VALUES // (scaled.steps * config.input_size)))
        if not 1 <= samples <= most:
            raise InvalidRequestError(f"num_samples must be from 1 to {most}.", "num_samples")
        seed = secrets.randbits(64) if seed is None else seed
        return ForecastJob(self.name, scaled, config.distribution_output, samples, seed)

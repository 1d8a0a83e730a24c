"""A served forecaster that gives quantiles from past values alone, and draws no samples."""

import numpy as np

from npu_engine.errors import InvalidRequestError
from npu_engine.models.spec import QuantileForecasterSpec
from npu_engine.pipelines.forecast.model import ForecastModel, Prediction
from npu_engine.pipelines.forecast.quantile_runner import SeriesItem
from npu_engine.pipelines.forecast.series import Series
from npu_engine.runtime.batching import BatchJob
from npu_engine.runtime.job import ResultJob


class QuantileJob(BatchJob[SeriesItem], ResultJob[Prediction]):
    def __init__(self, model: str, item: SeriesItem, spec: QuantileForecasterSpec) -> None:
        super().__init__(model, [item])
        self._shares = spec.quantiles

    def result(self) -> Prediction:
        (item,) = self.items
        quantiles = dict(zip(self._shares, item.result, strict=True))
        return Prediction(np.zeros((0, item.steps)), {}, quantiles)


class QuantileForecastModel(ForecastModel):
    def __init__(self, name: str, horizon: int, spec: QuantileForecasterSpec) -> None:
        super().__init__(name, horizon)
        self._spec, self.quantile_range = spec, (spec.quantiles[0], spec.quantiles[-1])

    def forecast(
        self, series: Series, samples: int | None = None, seed: int | None = None
    ) -> QuantileJob:
        """Nothing is random, so every seed gives the same."""
        if samples is not None:
            message = f"{self.name} gives quantiles and no samples; leave out num_samples."
            raise InvalidRequestError(message, "num_samples")
        spec = self._spec
        values = series.values_alone()[-spec.history :]
        if np.isnan(values).all():
            message = f"past_values must have a number among its last {spec.history}."
            raise InvalidRequestError(message, "past_values")
        steps = series.steps(min(spec.steps, self.max_model_len), self.max_model_len)
        patches = -(-len(values) // spec.patches.stride)
        return QuantileJob(self.name, SeriesItem(patches, values, steps), spec)

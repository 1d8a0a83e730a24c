"""/v1/forecast"""

import time
import uuid
from dataclasses import fields
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter
from pydantic import Field

from npu_engine import Series
from npu_server.api.bridge import BridgeWithRoom
from npu_server.api.openai.replies import JobReply
from npu_server.api.openai.schemas.common import Envelope, expecting
from npu_server.api.openai.schemas.queued import QueuedBody

router = APIRouter()

Row = Annotated[list[float | None], Field(fail_fast=True)]
Table = Annotated[list[Row], Field(fail_fast=True)]
Share = Annotated[float, Field(ge=0, le=1)]
Path = list[float] | list[list[float]]  # By step, and then by variable if there are several.


class ForecastBody(QueuedBody):
    past_values: Annotated[Row | Table, expecting("a list of numbers, or of lists of numbers")]
    past_time_features: Table | None = None
    future_time_features: Table | None = Field(None, description="A row for each step to forecast.")
    static_categorical_features: Row | None = None
    static_real_features: Row | None = None
    model: str | None = Field(None, description="By default, the first forecaster served.")
    num_samples: int | None = Field(None, description="By default, as the model's config says.")
    quantiles: Annotated[list[Share], Field(max_length=100, fail_fast=True)] | None = None
    seed: int | None = None


class ForecastReply(Envelope):
    object: Literal["forecast"]
    samples: list[Path]
    mean: Path
    quantiles: dict[str, Path]


@router.post("/v1/forecast", response_model=ForecastReply)
def create_forecast(body: ForecastBody, bridge: BridgeWithRoom) -> JobReply:
    """Sample paths that continue a time series, with their mean and quantiles."""
    queueing, model = body.queueing(bridge.limits), bridge.engine.forecaster(body.model)
    series = Series(**{field.name: getattr(body, field.name) for field in fields(Series)})
    job = model.forecast(series, body.num_samples, body.seed)

    def render() -> ForecastReply:
        samples = job.result().samples
        shares = (0.1, 0.5, 0.9) if body.quantiles is None else body.quantiles
        return {
            "id": f"forecast-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model.name,
            "object": "forecast",
            "samples": samples.tolist(),
            "mean": samples.mean(axis=0).tolist(),
            "quantiles": {str(q): np.quantile(samples, q, axis=0).tolist() for q in shares},
        }

    return JobReply(bridge, queueing, job, render)

"""/v1/forecast"""

import time
import uuid
from dataclasses import fields
from typing import Annotated, Literal, cast

from fastapi import APIRouter
from pydantic import Field

from npu_engine import InvalidRequestError, Series
from npu_server.api.bridge import BridgeDependency
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import JobReply
from npu_server.api.openai.schemas.common import Envelope, expecting
from npu_server.api.openai.schemas.queued import QueuedBody
from npu_server.http.json_bodies import JsonRoute

router = APIRouter(route_class=JsonRoute)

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
    prediction_length: int | None = Field(
        None, description="Steps to forecast. By default, the model's own."
    )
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
@with_model("forecast")
def create_forecast(body: ForecastBody, bridge: BridgeDependency) -> JobReply:
    """How a time series continues: its mean, quantiles and any sample paths."""
    queueing, model = body.queueing(bridge.limits), bridge.engine.forecaster(body.model)
    series = Series(**{field.name: getattr(body, field.name) for field in fields(Series)})
    low, high = model.quantile_range
    usual = [share for share in (0.1, 0.5, 0.9) if low <= share <= high]
    shares = usual if body.quantiles is None else body.quantiles
    if not all(low <= share <= high for share in shares):
        raise InvalidRequestError(
            f"{model.name} has quantiles from {low} to {high} only.", "quantiles"
        )
    job = model.forecast(series, body.num_samples, body.seed)

    def render() -> ForecastReply:
        prediction = job.result()
        return {
            "id": f"forecast-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model.name,
            "object": "forecast",
            "samples": cast(list[Path], prediction.samples),
            "mean": prediction.mean().tolist(),
            "quantiles": {str(q): prediction.quantile(q).tolist() for q in shares},
        }

    return JobReply(bridge, queueing, job, render)

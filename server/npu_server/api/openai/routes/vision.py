"""/detect and /depth"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NotRequired, cast

import numpy as np
from fastapi import APIRouter
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field
from typing_extensions import TypedDict

from npu_engine import Detection, InvalidRequestError
from npu_server.api.bridge import BridgeDependency
from npu_server.api.media import Media, as_base64
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import JobReply
from npu_server.api.openai.schemas.common import Strings, expecting
from npu_server.api.openai.schemas.encoders import ListFields, list_fields
from npu_server.api.openai.schemas.queued import Count, QueuedBody, count_of
from npu_server.http.json_bodies import JsonRoute
from npu_server.settings import Limits

router = APIRouter(route_class=JsonRoute)

MAX_ARRAY_PIXELS = 1 << 22
_BYTES_PER_NUMBER = 48  # While it is written as text.


class ImagesBody(QueuedBody):
    input: Annotated[str | Strings, expecting("an image's URL, or a list of them")]

    @property
    def has_files(self) -> bool:
        return True

    @property
    def urls(self) -> list[str]:
        return [self.input] if isinstance(self.input, str) else self.input


class DetectBody(ImagesBody):
    labels: Strings | None = Field(None, description="What to look for; by default, all classes.")
    threshold: float | None = Field(None, description="By default 0.5, or 0.25 in Grounding DINO.")

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "labels", count_of(self.labels), limits.max_inputs


class DepthBody(ImagesBody):
    response_format: Literal["array", "png"] | None = Field(None, description="array by default.")


class Detected(TypedDict):
    index: int
    detections: list[Detection]


class DetectReply(ListFields):
    data: list[Detected]


class DepthMap(TypedDict):
    index: int
    width: int
    height: int
    min: float
    max: float
    depth: NotRequired[list[list[float]]]  # A list for each row of pixels.
    b64_png: NotRequired[str]  # Of 16 bits, from 0 at `min` to 65535 at `max`.


class DepthReply(ListFields):
    data: list[DepthMap]


@router.post("/detect", response_model=DetectReply)
@with_model("detect")
def detect(body: DetectBody, bridge: BridgeDependency) -> JobReply:
    """The objects in each image, with their boxes in its own pixels."""
    queueing, media = body.queueing(bridge.limits), Media(bridge.limits, "input")
    with media.reading(len(body.urls)):
        job = bridge.engine.detector(body.model).detect(
            list(map(media.image, body.urls)), labels=body.labels, threshold=body.threshold
        )

    def render() -> DetectReply:
        found = enumerate(job.results())
        return {
            **list_fields(job, "detect"),
            "data": [{"index": i, "detections": d} for i, d in found],
        }

    return JobReply(bridge, queueing, job, render)


@router.post("/depth", response_model=DepthReply)
@with_model("estimate_depth")
def estimate_depth(body: DepthBody, bridge: BridgeDependency) -> JobReply:
    """A map of each image's depth, of the image's own size."""
    queueing, media = body.queueing(bridge.limits), Media(bridge.limits, "input")
    as_png = body.response_format == "png"
    with media.reading(len(body.urls)):
        images = list(map(media.image, body.urls))
        numbers = 0 if as_png else sum(each.width * each.height for each in images)
        if numbers > MAX_ARRAY_PIXELS:
            message = f'Arrays hold up to {MAX_ARRAY_PIXELS:,} pixels in all; ask for "png".'
            raise InvalidRequestError(message, "response_format")
        job = bridge.engine.depth_estimator(body.model).estimate(images)
        job.nbytes += _BYTES_PER_NUMBER * numbers

    def render() -> DepthReply:
        maps = [_entry(index, depth, as_png) for index, depth in enumerate(job.results())]
        return {**list_fields(job, "depth"), "data": maps}

    return JobReply(bridge, queueing, job, render)


def _entry(index: int, depth: NDArray[Any], as_png: bool) -> DepthMap:
    (height, width), least, most = depth.shape, float(depth.min()), float(depth.max())
    entry: DepthMap = {"index": index, "width": width, "height": height, "min": least, "max": most}
    if not as_png:
        entry["depth"] = cast(Any, depth)  # It becomes lists as it is rendered.
        return entry
    levels = np.rint((depth - least) / (most - least or 1) * 65535).astype(np.uint16)
    return entry | {"b64_png": as_base64(Image.fromarray(levels), "png", compress_level=1)}

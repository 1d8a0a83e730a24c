"""/classify, with vLLM's body."""

from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, NotRequired

from fastapi import APIRouter
from pydantic import Field
from typing_extensions import TypedDict

from npu_engine import (
    Classification,
    EncoderJob,
    InvalidRequestError,
    MaskFill,
    MediaEncoder,
    TokenLabel,
)
from npu_server.api.bridge import BridgeDependency
from npu_server.api.media import Media, names_files
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import JobReply
from npu_server.api.openai.schemas.common import Strings, expecting
from npu_server.api.openai.schemas.encoders import EncoderBody, ListFields, list_fields
from npu_server.api.openai.schemas.queued import Count, count_of
from npu_server.http.errors import naming
from npu_server.http.json_bodies import JsonRoute
from npu_server.settings import Limits

router = APIRouter(route_class=JsonRoute)


class ClassifyBody(EncoderBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **EncoderBody.unsupported,
        "raw_scores": (False,),
    }

    input: Annotated[str | Strings, expecting("a string or a list of strings")]
    top_k: int | None = Field(None, description="Candidates for each masked token; 5 by default.")

    @property
    def has_files(self) -> bool:
        return names_files(self.input)

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "input", count_of(self.input), limits.max_inputs


class Classified(TypedDict):
    index: int
    label: NotRequired[str]
    probs: NotRequired[list[float]]
    num_classes: NotRequired[int]
    tokens: NotRequired[list[TokenLabel]]
    masks: NotRequired[list[MaskFill]]


class ClassifyReply(ListFields):
    data: list[Classified]


@router.post("/classify", response_model=ClassifyReply)
@with_model("classify")
def classify(body: ClassifyBody, bridge: BridgeDependency) -> JobReply:
    """Labels for each text, its tokens, or the image or sound at a URL; or tokens for masks."""
    queueing = body.queueing(bridge.limits)
    texts = [body.input] if isinstance(body.input, str) else body.input
    model = bridge.engine.any_model(body.model, "classify")
    if isinstance(model, MediaEncoder):
        job = _classify_files(model, body, texts, Media(bridge.limits, "input"))
    else:
        encoder = bridge.engine.encoder(model.name, "classify")
        job = encoder.classify(texts, top_k=body.top_k, truncate=body.truncation)

    def render() -> ClassifyReply:
        data = [_entry(*numbered) for numbered in enumerate(job.results())]
        return {**list_fields(job, "classify"), "data": data}

    return JobReply(bridge, queueing, job, render)


def _classify_files(
    model: MediaEncoder, body: ClassifyBody, urls: list[str], media: Media
) -> EncoderJob[Classification]:
    for name in ("top_k", "truncate", "truncate_prompt_tokens"):
        if getattr(body, name):
            raise InvalidRequestError(f"{name} is for text models only.", name)
    read = media.image if model.medium == "image" else media.file
    with media.reading(len(urls)), naming({"file": "input"}):
        return model.classify([read(url) for url in urls])


def _entry(index: int, result: Classification) -> Classified:
    if result.label is not None and result.probs is not None:
        probs = result.probs
        return {"index": index, "label": result.label, "probs": probs, "num_classes": len(probs)}
    if result.masks is not None:
        return {"index": index, "masks": result.masks}
    return {"index": index, "tokens": result.tokens or []}

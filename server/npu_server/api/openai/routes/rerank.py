"""/rerank, at the paths that Jina's, Cohere's and TEI's clients use."""

from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, NotRequired, Self

from fastapi import APIRouter
from pydantic import Field, StrictBool, model_validator
from typing_extensions import TypedDict

from npu_engine import EncoderJob, InvalidRequestError, PageRetriever, StatesJob
from npu_server.api.bridge import Bridge, BridgeDependency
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

_COHERE_MAX_TOKENS_PER_DOC = 4096


class Document(TypedDict):
    text: str


class RerankBody(EncoderBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **EncoderBody.unsupported,
        "max_chunks_per_doc": (1,),
        "max_tokens_per_query": (0,),
        "rank_fields": (["text"],),
        "relevant_spans": (),
    }

    query: str
    documents: (
        Annotated[
            list[Annotated[str | Document, expecting('a string, or {"text": "..."}')]],
            Field(fail_fast=True),
        ]
        | None
    ) = None
    texts: Strings | None = Field(None, description="TEI's name for `documents`, for its reply.")
    return_text: bool | None = Field(None, description="With `texts`; false by default.")
    top_n: int | None = Field(None, ge=0, description="0, as in vLLM, means all.")
    return_documents: bool | None = Field(None, description="True by default.")
    max_tokens_per_doc: int | None = Field(None, ge=1, description="Longer documents are cut.")
    raw_scores: StrictBool | None = Field(
        None, description="True gives logits, and false gives scores from 0 to 1."
    )

    @model_validator(mode="after")
    def _has_one_list(self) -> Self:
        if (self.documents is None) == (self.texts is None):
            raise InvalidRequestError("Give either documents or texts.", "documents")
        return self

    @property
    def has_files(self) -> bool:
        return names_files(self.given)

    @property
    def given(self) -> list[str]:
        listed = self.texts or self.documents or []
        return [each if isinstance(each, str) else each["text"] for each in listed]

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "documents", count_of(self.documents), limits.max_inputs
        yield "texts", count_of(self.texts), limits.max_inputs


class Ranked(TypedDict):
    index: int
    relevance_score: float
    document: NotRequired[Document]


class RerankReply(ListFields):
    results: list[Ranked]


class RankedText(TypedDict):
    index: int
    score: float
    text: NotRequired[str]


@router.post("/rerank", response_model=RerankReply | list[RankedText], name="rerank")
@router.post("/v1/rerank", response_model=RerankReply | list[RankedText], name="rerank_v1")
@with_model("rerank")
def rerank(body: RerankBody, bridge: BridgeDependency) -> JobReply:
    """Documents in order of their relevance to a query."""
    return _rerank(body, bridge)


def _scoring_job(
    body: RerankBody, texts: list[str], bridge: Bridge
) -> EncoderJob[float] | StatesJob[float]:
    model = bridge.engine.any_model(body.model, "rerank")
    raw_scores = body.raw_scores if body.texts is None else bool(body.raw_scores)
    if not isinstance(model, PageRetriever):
        return bridge.engine.encoder(model.name, "rerank").rerank(
            body.query,
            texts,
            truncate=body.truncation,
            max_tokens_per_doc=body.max_tokens_per_doc,
            raw_scores=raw_scores,
        )
    if raw_scores is False or body.max_tokens_per_doc or body.truncate_prompt_tokens:
        message = f"{model.name} cuts nothing, and its scores are not from 0 to 1; use /v1/rerank."
        raise InvalidRequestError(message, "model")
    body.return_documents = bool(body.return_documents)  # They would be whole files.
    media = Media(bridge.limits, "documents")
    with media.reading(len(texts)):
        return model.rerank(body.query, list(map(media.image, texts)))


def _rerank(body: RerankBody, bridge: Bridge) -> JobReply:
    queueing = body.queueing(bridge.limits)
    is_tei, texts = body.texts is not None, body.given
    with naming({"documents": "texts"} if is_tei else {}):
        job = _scoring_job(body, texts, bridge)

    def ranked() -> list[tuple[int, float]]:
        return sorted(enumerate(job.results()), key=lambda scored: -scored[1])[: body.top_n or None]

    def render_for_tei() -> list[RankedText]:
        results: list[RankedText] = [{"index": index, "score": score} for index, score in ranked()]
        for result in results if body.return_text else ():
            result["text"] = texts[result["index"]]
        return results

    def render() -> RerankReply:
        results: list[Ranked] = [
            {"index": index, "relevance_score": score} for index, score in ranked()
        ]
        for result in results if body.return_documents is not False else ():
            result["document"] = {"text": texts[result["index"]]}
        return {**list_fields(job, "rerank"), "results": results}

    return JobReply(bridge, queueing, job, render_for_tei if is_tei else render)


@router.post("/v2/rerank", response_model=RerankReply | list[RankedText])
@with_model("rerank")
def rerank_v2(body: RerankBody, bridge: BridgeDependency) -> JobReply:
    """With Cohere's defaults: scores lie in 0 to 1, and long documents are cut."""
    body.raw_scores, body.truncate = bool(body.raw_scores), body.truncate is not False
    if body.truncate and body.max_tokens_per_doc is None:
        body.max_tokens_per_doc = _COHERE_MAX_TOKENS_PER_DOC
    return _rerank(body, bridge)

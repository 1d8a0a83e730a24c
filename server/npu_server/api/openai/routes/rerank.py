"""/rerank, at the paths that Jina's and Cohere's clients use."""

from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, NotRequired

from fastapi import APIRouter
from pydantic import Field, StrictBool
from typing_extensions import TypedDict

from npu_server.api.bridge import Bridge, BridgeDependency
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import JobReply
from npu_server.api.openai.schemas.common import expecting
from npu_server.api.openai.schemas.encoders import EncoderBody, ListFields, list_fields
from npu_server.api.openai.schemas.queued import Count, count_of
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
    documents: Annotated[
        list[Annotated[str | Document, expecting('a string, or {"text": "..."}')]],
        Field(fail_fast=True),
    ]
    top_n: int | None = Field(None, ge=0, description="0, as in vLLM, means all.")
    return_documents: bool | None = Field(None, description="True by default.")
    max_tokens_per_doc: int | None = Field(None, ge=1, description="Longer documents are cut.")
    raw_scores: StrictBool | None = Field(
        None, description="True gives logits, and false gives scores from 0 to 1."
    )

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "documents", count_of(self.documents), limits.max_inputs


class Ranked(TypedDict):
    index: int
    relevance_score: float
    document: NotRequired[Document]


class RerankReply(ListFields):
    results: list[Ranked]


@router.post("/rerank", response_model=RerankReply, name="rerank")
@router.post("/v1/rerank", response_model=RerankReply, name="rerank_v1")
@with_model("rerank")
def rerank(body: RerankBody, bridge: BridgeDependency) -> JobReply:
    """Documents in order of their relevance to a query."""
    return _rerank(body, bridge)


def _rerank(body: RerankBody, bridge: Bridge) -> JobReply:
    queueing = body.queueing(bridge.limits)
    texts = [each if isinstance(each, str) else each["text"] for each in body.documents]
    model = bridge.engine.encoder(body.model, "rerank")
    job = model.rerank(
        body.query,
        texts,
        truncate=body.truncate,
        max_tokens_per_doc=body.max_tokens_per_doc,
        raw_scores=body.raw_scores,
    )

    def render() -> RerankReply:
        ranked = sorted(enumerate(job.results()), key=lambda scored: -scored[1])
        results: list[Ranked] = [
            {"index": index, "relevance_score": score}
            for index, score in ranked[: body.top_n or None]
        ]
        for result in results if body.return_documents is not False else ():
            result["document"] = {"text": texts[result["index"]]}
        return {**list_fields(job, "rerank"), "results": results}

    return JobReply(bridge, queueing, job, render)


@router.post("/v2/rerank", response_model=RerankReply)
@with_model("rerank")
def rerank_v2(body: RerankBody, bridge: BridgeDependency) -> JobReply:
    """With Cohere's defaults: scores lie in 0 to 1, and long documents are cut."""
    body.raw_scores, body.truncate = bool(body.raw_scores), body.truncate is not False
    if body.truncate and body.max_tokens_per_doc is None:
        body.max_tokens_per_doc = _COHERE_MAX_TOKENS_PER_DOC
    return _rerank(body, bridge)

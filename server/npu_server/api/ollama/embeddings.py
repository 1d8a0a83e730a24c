"""/api/embed, and the older /api/embeddings."""

import time
from collections.abc import Iterator
from typing import Annotated, NotRequired

from fastapi import APIRouter
from pydantic import Field
from typing_extensions import TypedDict

from npu_server.api.bridge import BridgeDependency
from npu_server.api.media import names_files
from npu_server.api.ollama.bodies import OllamaBody
from npu_server.api.ollama.generation import nanoseconds
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import JobReply
from npu_server.api.openai.routes.embeddings import EmbeddingBody, embedding_job
from npu_server.api.openai.schemas.common import Strings, expecting
from npu_server.api.openai.schemas.queued import Count, count_of
from npu_server.http.dialects import OLLAMA
from npu_server.http.errors import naming
from npu_server.http.json_bodies import AnyTypeJsonRoute
from npu_server.settings import Limits

router = APIRouter(route_class=AnyTypeJsonRoute, responses=OLLAMA.documented_errors)


class OllamaEmbedBody(OllamaBody):
    input: Annotated[str | Strings | None, expecting("a string or a list of strings")] = None
    truncate: bool | None = Field(None, description="True by default.")
    dimensions: int | None = None

    @property
    def has_files(self) -> bool:
        return names_files(self.input or ())

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "input", count_of(self.input), limits.max_inputs


class OllamaEmbeddingsBody(OllamaBody):
    prompt: str | None = None

    @property
    def has_files(self) -> bool:
        return names_files(self.prompt or ())


class OllamaEmbedReply(TypedDict):
    model: str
    embeddings: list[list[float]]
    total_duration: NotRequired[int]
    load_duration: NotRequired[int]
    prompt_eval_count: NotRequired[int]


class OllamaEmbeddingsReply(TypedDict):
    embedding: list[float]


@router.post("/api/embed", response_model=OllamaEmbedReply)
@with_model("embed")
def ollama_embed(body: OllamaEmbedBody, bridge: BridgeDependency) -> JobReply | OllamaEmbedReply:
    """A unit vector for each input. With none, it only loads the model."""
    queueing, loaded_at = body.queueing(bridge.limits), time.monotonic()
    if not body.input:
        return {"model": body.model or "", "embeddings": []}
    asked = EmbeddingBody(
        model=body.model,
        input=body.input,
        dimensions=body.dimensions,
        truncate=body.truncate is not False,
        normalize=True,
    )
    job = embedding_job(asked, bridge)

    def render() -> OllamaEmbedReply:
        return {
            "model": job.model,
            "embeddings": job.results(),
            "total_duration": nanoseconds(time.monotonic() - queueing.arrival),
            "load_duration": nanoseconds(loaded_at - queueing.arrival),
            "prompt_eval_count": job.prompt_tokens,
        }

    return JobReply(bridge, queueing, job, render)


@router.post("/api/embeddings", response_model=OllamaEmbeddingsReply)
@with_model("embed")
def ollama_embeddings(
    body: OllamaEmbeddingsBody, bridge: BridgeDependency
) -> JobReply | OllamaEmbeddingsReply:
    """One text's vector, as the model gives it. A long text is cut."""
    if not body.prompt:
        return {"embedding": []}
    with naming({"input": "prompt"}):
        job = embedding_job(
            EmbeddingBody(model=body.model, input=body.prompt, truncate=True), bridge
        )
    return JobReply(
        bridge, body.queueing(bridge.limits), job, lambda: {"embedding": job.results()[0]}
    )

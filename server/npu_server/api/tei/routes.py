"""/embed and /info"""

from collections.abc import Iterator
from importlib.metadata import version

from fastapi import APIRouter, HTTPException
from pydantic import Field
from typing_extensions import TypedDict

from npu_server.api.bridge import BridgeDependency
from npu_server.api.media import names_files
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import JobReply
from npu_server.api.openai.routes.embeddings import EmbeddingBody, embedding_job
from npu_server.api.openai.schemas.common import JsonObject
from npu_server.api.openai.schemas.encoders import EncoderBody, Inputs
from npu_server.api.openai.schemas.queued import Count, count_of
from npu_server.http.dialects import TEI
from npu_server.http.errors import naming
from npu_server.http.json_bodies import JsonRoute
from npu_server.settings import Limits

router = APIRouter(route_class=JsonRoute, responses=TEI.documented_errors)

_VERSION = version("npuserve")
_KINDS = {"embed": "embedding", "rerank": "reranker", "classify": "classifier"}


class TeiEmbedBody(EncoderBody):
    unsupported = EmbeddingBody.unsupported

    inputs: Inputs
    normalize: bool | None = Field(None, description="True by default.")
    dimensions: int | None = None
    prompt_name: str | None = None

    @property
    def has_files(self) -> bool:
        return names_files(self.inputs)

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "inputs", count_of(self.inputs), limits.max_inputs


class TeiInfo(TypedDict):
    model_id: str
    model_type: dict[str, JsonObject]
    max_input_length: int | None
    max_client_batch_size: int
    max_concurrent_requests: int
    version: str


@router.post("/embed", response_model=list[list[float]])
@with_model("embed")
def tei_embed(body: TeiEmbedBody, bridge: BridgeDependency) -> JobReply:
    """A vector for each input."""
    queueing = body.queueing(bridge.limits)
    are_ids = bool(body.inputs) and not isinstance(body.inputs[0], str)
    own: JsonObject = {
        "input": body.inputs,
        "input_ids": are_ids,
        "normalize": body.normalize is not False,
    }
    with naming({"input": "inputs"}):
        job = embedding_job(EmbeddingBody.translated(**dict(body) | own), bridge)
    return JobReply(bridge, queueing, job, job.results)


@router.get("/info")
async def tei_info(bridge: BridgeDependency) -> TeiInfo:
    """The model that /embed uses or, if there is none, the first reranker or classifier."""
    await bridge.rescan()
    offered = bridge.engine.offered().values()
    for ability, kind in _KINDS.items():
        if model := next((each for each in offered if ability in each.abilities), None):
            return {
                "model_id": model.name,
                "model_type": {kind: {}},
                "max_input_length": model.max_model_len,
                "max_client_batch_size": bridge.limits.max_inputs,
                "max_concurrent_requests": bridge.limits.max_open_requests,
                "version": _VERSION,
            }
    raise HTTPException(404, "No model here can embed, rerank or classify.")

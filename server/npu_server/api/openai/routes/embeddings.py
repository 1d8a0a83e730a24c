"""/v1/embeddings, and /pooling with vLLM's body."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NotRequired

from fastapi import APIRouter
from pydantic import Field
from typing_extensions import TypedDict

from npu_engine import (
    EncoderJob,
    ImageStatesModel,
    InvalidRequestError,
    MediaEncoder,
    Seq2SeqStatesModel,
    StatesJob,
    TokenStates,
)
from npu_server.api.bridge import Bridge, BridgeDependency
from npu_server.api.media import Media, names_files
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import JobReply
from npu_server.api.openai.schemas.common import TokenIds
from npu_server.api.openai.schemas.encoders import ListFields, VectorBody, list_fields
from npu_server.http.json_bodies import JsonRoute

router = APIRouter(route_class=JsonRoute)

Matrix = list[list[float]]


class EmbeddingBody(VectorBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        name: inert for name, inert in VectorBody.unsupported.items() if name != "normalize"
    }

    normalize: bool | None = Field(None, description="By default, as the model says.")
    dimensions: int | None = None
    prompt_name: str | None = None

    @property
    def has_files(self) -> bool:
        return names_files(self.input)


class Embedding(TypedDict):
    index: int
    object: Literal["embedding"]
    embedding: list[float] | str


class EmbeddingReply(ListFields):
    data: list[Embedding]


class PoolingBody(VectorBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **VectorBody.unsupported,
        "dimensions": (),
        "prompt_name": (),
    }

    task: Literal["token_embed"] | None = None
    output_hidden_states: bool | None = None
    output_attentions: bool | None = None
    image_prompt: str | None = Field(None, description="A text that follows each image.")
    decoder_input_ids: Annotated[list[TokenIds], Field(fail_fast=True)] | None = Field(
        None, description="For each input, what an encoder-decoder's decoder reads."
    )

    @property
    def has_files(self) -> bool:
        return names_files(self.input)


class Pooled(TypedDict):
    index: int
    object: Literal["pooling"]
    shape: tuple[int, int]  # Tokens and width, which base64 does not show.
    data: Matrix | str
    hidden_states: NotRequired[list[Matrix] | str]
    attentions: NotRequired[list[list[Matrix]] | str]


class PoolingReply(ListFields):
    data: list[Pooled]


@router.post("/v1/embeddings", response_model=EmbeddingReply)
@with_model("embed")
def create_embedding(body: EmbeddingBody, bridge: BridgeDependency) -> JobReply:
    """A vector for each input."""
    queueing = body.queueing(bridge.limits)
    job = embedding_job(body, bridge)

    def render() -> EmbeddingReply:
        data: list[Embedding] = [
            {"index": index, "object": "embedding", "embedding": body.encode(vector)}
            for index, vector in enumerate(job.results())
        ]
        return {**list_fields(job, "embd"), "data": data}

    return JobReply(bridge, queueing, job, render)


@router.post("/pooling", response_model=PoolingReply)
@with_model("pool")
def create_pooling(body: PoolingBody, bridge: BridgeDependency) -> JobReply:
    """A vector for each token of each input."""
    queueing = body.queueing(bridge.limits)
    job = _pooling_job(body, bridge)

    def entry(index: int, states: TokenStates) -> Pooled:
        pooled: Pooled = {
            "index": index,
            "object": "pooling",
            "shape": states.last.shape,
            "data": body.encode(states.last),
        }
        if states.hidden_states is not None:
            pooled["hidden_states"] = body.encode(states.hidden_states)
        if states.attentions is not None:
            pooled["attentions"] = body.encode(states.attentions)
        return pooled

    def render() -> PoolingReply:
        return {**list_fields(job, "pool"), "data": [entry(*e) for e in enumerate(job.results())]}

    return JobReply(bridge, queueing, job, render)


def _pooling_job(
    body: PoolingBody, bridge: Bridge
) -> EncoderJob[TokenStates] | StatesJob[TokenStates]:
    model = bridge.engine.any_model(body.model, "pool")

    def take_only(*names: str) -> None:
        for name in (
            "output_hidden_states",
            "output_attentions",
            "image_prompt",
            "decoder_input_ids",
        ):
            if name not in names and getattr(body, name):
                raise InvalidRequestError(f"{model.name} takes no {name}.", name)

    if isinstance(model, Seq2SeqStatesModel):
        take_only("decoder_input_ids")
        return model.pool(
            body.inputs, truncate=body.truncation, decoder_input_ids=body.decoder_input_ids
        )
    if isinstance(model, ImageStatesModel):
        take_only("image_prompt")
        with Media(bridge.limits, "input").images_among(body.inputs) as inputs:
            return model.pool(inputs, truncate=body.truncation, image_prompt=body.image_prompt)
    take_only("output_hidden_states", "output_attentions")
    return bridge.engine.encoder(model.name, "pool").pool(
        body.inputs,
        hidden_states=bool(body.output_hidden_states),
        attentions=bool(body.output_attentions),
        truncate=body.truncation,
    )


def embedding_job(body: EmbeddingBody, bridge: Bridge) -> EncoderJob[Any]:
    model = bridge.engine.any_model(body.model, "embed")
    if isinstance(model, MediaEncoder):
        return _embed_mixed(model, body, Media(bridge.limits, "input"))
    return bridge.engine.encoder(model.name, "embed").embed(
        body.inputs,
        dimensions=body.dimensions,
        prompt_name=body.prompt_name,
        truncate=body.truncation,
        normalize=body.normalize,
    )


def _embed_mixed(model: MediaEncoder, body: EmbeddingBody, media: Media) -> EncoderJob[Any]:
    """A data: URL is an image, and any other string a text."""
    for name in ("dimensions", "prompt_name", "input_ids"):
        if getattr(body, name) not in (None, False):
            raise InvalidRequestError(f"{model.name} takes no {name}.", name)
    if body.normalize is False:
        raise InvalidRequestError(f"{model.name} gives only unit vectors.", "normalize")
    with media.images_among(body.inputs) as inputs:
        return model.embed(inputs, truncate=body.truncation)

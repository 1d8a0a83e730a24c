"""/v2/embed"""

import base64
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from fastapi import APIRouter
from numpy.typing import NDArray
from pydantic import Field
from typing_extensions import TypedDict

from npu_engine import EncoderModel, InvalidRequestError, ServedModel
from npu_server.api.bridge import BridgeDependency
from npu_server.api.media import is_data_url, names_files
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import JobReply
from npu_server.api.openai.routes.embeddings import EmbeddingBody, embedding_job
from npu_server.api.openai.schemas.common import JsonObject, Strings
from npu_server.api.openai.schemas.queued import Count, QueuedBody, count_of
from npu_server.http.dialects import COHERE
from npu_server.http.errors import naming
from npu_server.http.json_bodies import JsonRoute
from npu_server.settings import Limits

router = APIRouter(route_class=JsonRoute, responses=COHERE.documented_errors)

# The names under which models keep a prompt for each input type.
_PROMPTS = {
    "search_query": ("query",),
    "search_document": ("document", "passage", "corpus"),
    "classification": ("classification", "Classification"),
    "clustering": ("clustering", "Clustering"),
}
# Cohere's int8 and uint8 need ranges that only its own models have.
_ENCODINGS: dict[str, Callable[[NDArray[Any]], Any]] = {
    "float": lambda vector: vector,
    "base64": lambda vector: base64.b64encode(vector.astype("<f4").tobytes()).decode(),
    "ubinary": lambda vector: np.packbits(vector > 0),
    "binary": lambda vector: np.packbits(vector > 0).astype(np.int16) - 128,
}


class CohereEmbedBody(QueuedBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {"inputs": ([],)}

    texts: Strings | None = None
    images: Strings | None = Field(None, description="As data: URLs, for a model such as CLIP.")
    input_type: (
        Literal["search_document", "search_query", "classification", "clustering", "image"] | None
    ) = Field(None, description="Picks the model's prompt for that use, if it has one.")
    embedding_types: (
        Annotated[list[Literal["float", "base64", "binary", "ubinary"]], Field(max_length=4)] | None
    ) = None
    output_dimension: int | None = None
    max_tokens: int | None = Field(None, ge=1, description="Longer texts are cut.")
    truncate: Literal["NONE", "START", "END"] | None = Field(None, description="END by default.")

    @property
    def has_files(self) -> bool:
        return bool(self.images) or names_files(self.texts or ())

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "texts", count_of(self.texts), limits.max_inputs

    def as_embedding(self, model: ServedModel) -> EmbeddingBody:
        if bool(self.texts) == bool(self.images):
            raise InvalidRequestError("Give either texts or images.", "texts")
        if self.max_tokens and self.truncate == "NONE":
            raise InvalidRequestError(
                "max_tokens cuts texts, which truncate forbids.", "max_tokens"
            )
        is_for_text = isinstance(model, EncoderModel)
        if self.images and (is_for_text or not all(map(is_data_url, self.images))):
            raise InvalidRequestError("images takes data: URLs, and a model of images.", "images")
        prompts = model.prompt_names if isinstance(model, EncoderModel) else ()
        return EmbeddingBody(
            model=model.name,
            input=self.texts or self.images or [],
            dimensions=self.output_dimension,
            prompt_name=next(
                (n for n in _PROMPTS.get(self.input_type or "", ()) if n in prompts), None
            ),
            truncate=self.truncate != "NONE",
            truncate_prompt_tokens=self.max_tokens,
            truncation_side="left" if self.truncate == "START" else "right",
        )


class CohereEmbedReply(TypedDict):
    id: str
    response_type: Literal["embeddings_by_type"]
    embeddings: dict[str, list[list[float] | str]]
    texts: list[str]
    meta: JsonObject


@router.post("/v2/embed", response_model=CohereEmbedReply)
@with_model("embed")
def cohere_embed(body: CohereEmbedBody, bridge: BridgeDependency) -> JobReply:
    """A vector for each text or image, in each of the encodings asked for."""
    queueing = body.queueing(bridge.limits)
    with naming({"input": "images" if body.images else "texts", "dimensions": "output_dimension"}):
        job = embedding_job(body.as_embedding(bridge.engine.any_model(body.model, "embed")), bridge)
    try:
        texts = [text.encode().decode() for text in body.texts or ()]
    except UnicodeEncodeError as error:  # In a part that was cut off unread.
        raise InvalidRequestError("The text holds a lone surrogate.", "texts") from error

    def render() -> CohereEmbedReply:
        vectors, kinds = job.results(), body.embedding_types or ["float"]
        return {
            "id": str(uuid.uuid4()),
            "response_type": "embeddings_by_type",
            "embeddings": {kind: list(map(_ENCODINGS[kind], vectors)) for kind in kinds},
            "texts": texts,
            "meta": {
                "api_version": {"version": "2"},
                "billed_units": {"input_tokens": job.prompt_tokens},
            },
        }

    return JobReply(bridge, queueing, job, render)

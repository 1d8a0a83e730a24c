"""What the encoders' routes have in common."""

import base64
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from numpy.typing import NDArray
from pydantic import Field, StrictBool
from typing_extensions import TypedDict

from npu_engine import EncoderJob, InvalidRequestError, StatesJob, Truncation
from npu_server.api.openai.schemas.common import Envelope, Strings, TokenIds, expecting
from npu_server.api.openai.schemas.queued import Count, QueuedBody, count_of
from npu_server.settings import Limits

Side = Literal["left", "right", "Left", "Right"]
Inputs = Annotated[
    str | Strings | TokenIds | Annotated[list[TokenIds], Field(fail_fast=True)],
    expecting("a string, a list of strings, token ids, or lists of token ids"),
]


class EncoderBody(QueuedBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "activation": (True,),
        "add_special_tokens": (True,),
        "embd_normalize": (2,),
        "embed_dtype": ("float32",),
        "endianness": ("native", "little"),
        "messages": (),
        "normalize": (),
        "use_activation": (True,),
    }

    model: str | None = Field(None, description="By default, the first that can do it.")
    truncate: StrictBool | None = Field(None, description="Cut what is too long, not refuse it.")
    truncate_prompt_tokens: int | None = Field(
        None, ge=-1, description="Cut each input to so many tokens; -1 is the model's context."
    )
    truncation_side: Side | None = Field(None, description="The end that is cut.")
    truncation_direction: Side | None = Field(None, description="TEI's name for that.")

    @property
    def truncation(self) -> bool | Truncation | None:
        most, side = self.truncate_prompt_tokens, self.truncation_side or self.truncation_direction
        if most == 0:
            message = "truncate_prompt_tokens must be -1, or at least 1."
            raise InvalidRequestError(message, "truncate_prompt_tokens")
        if most is None and side is None:
            return self.truncate
        return Truncation(
            enabled=True if most else self.truncate,
            max_tokens=None if most == -1 else most,
            side=side and ("left" if side.lower() == "left" else "right"),
        )


class VectorBody(EncoderBody):
    input: Inputs
    input_ids: bool | None = Field(None, description="Says that ids are this model's own.")
    encoding_format: Literal["float", "base64"] | None = None

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "input", count_of(self.input), limits.max_inputs

    @property
    def inputs(self) -> Any:
        given = self.input
        if isinstance(given, str):
            return [given]
        if given and not isinstance(given[0], str) and not self.input_ids:
            raise InvalidRequestError(
                "input holds token ids, which are probably another tokenizer's. With LangChain's "
                "OpenAIEmbeddings, set check_embedding_ctx_length=False. If they are this "
                'model\'s own, send "input_ids": true.',
                "input",
            )
        return [given] if given and isinstance(given[0], int) else given

    def encode(self, values: NDArray[Any]) -> Any:
        if self.encoding_format == "base64":
            return base64.b64encode(values.astype("<f4").tobytes()).decode()
        return values  # It becomes lists as it is rendered.


class InputUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int


class ListFields(Envelope):
    object: Literal["list"]
    usage: InputUsage


def list_fields(job: EncoderJob[Any] | StatesJob[Any], id_prefix: str) -> ListFields:
    return {
        "id": f"{id_prefix}-{uuid.uuid4().hex}",
        "created": int(time.time()),
        "model": job.model,
        "object": "list",
        "usage": {"prompt_tokens": job.prompt_tokens, "total_tokens": job.prompt_tokens},
    }

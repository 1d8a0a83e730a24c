"""/tokenize and /detokenize, with vLLM's bodies."""

from collections.abc import Mapping
from typing import ClassVar

from fastapi import APIRouter
from typing_extensions import TypedDict

from npu_engine import InvalidRequestError
from npu_server.api.bridge import BridgeDependency
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.schemas.chat import (
    UNSUPPORTED_IN_TEMPLATES,
    Messages,
    TemplateFields,
    has_images,
)
from npu_server.api.openai.schemas.common import TokenIds
from npu_server.api.openai.schemas.queued import ModelBody
from npu_server.http.json_bodies import JsonRoute

router = APIRouter(route_class=JsonRoute)


class TokenizeBody(TemplateFields, ModelBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = UNSUPPORTED_IN_TEMPLATES

    prompt: str | None = None
    messages: Messages | None = None
    add_special_tokens: bool | None = None
    return_token_strs: bool | None = None

    @property
    def has_files(self) -> bool:
        return any(has_images(each.content) for each in self.messages or ())


class TokenizeReply(TypedDict):
    count: int
    max_model_len: int
    tokens: list[int]
    token_strs: list[str] | None


class DetokenizeBody(ModelBody):
    tokens: TokenIds


class DetokenizeReply(TypedDict):
    prompt: str


@router.post("/tokenize")
@with_model(None)
def tokenize(body: TokenizeBody, bridge: BridgeDependency) -> TokenizeReply:
    """The ids that a prompt, or a conversation, would be given."""
    model = bridge.engine.token_model(body.model)
    if body.prompt is not None and body.messages is None:
        tokens = model.encode(body.prompt, body.add_special_tokens is not False)
    elif body.messages is not None and body.prompt is None:
        if body.add_special_tokens:
            message = "add_special_tokens is not supported with messages: the template adds them."
            raise InvalidRequestError(message, "add_special_tokens")
        tokens = body.conversation(
            bridge.engine.model(model.name), body.messages, bridge.limits
        ).tokens
    else:
        raise InvalidRequestError("Give either prompt or messages.", "prompt")
    labels = list(map(model.tokenizer.token_label, tokens)) if body.return_token_strs else None
    return {
        "count": len(tokens),
        "max_model_len": model.max_model_len,
        "tokens": tokens,
        "token_strs": labels,
    }


@router.post("/detokenize")
@with_model(None)
def detokenize(body: DetokenizeBody, bridge: BridgeDependency) -> DetokenizeReply:
    """The text of some ids, special tokens included."""
    model = bridge.engine.token_model(body.model)
    model.check_ids(body.tokens, "tokens")
    return {"prompt": model.tokenizer.decode(body.tokens)}

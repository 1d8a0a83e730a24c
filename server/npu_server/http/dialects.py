"""How each family of clients wants its errors and its streams. A request's path says which.

It imports neither the engine nor FastAPI, since it is needed while the server starts.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_json
from typing_extensions import TypedDict

Json = Mapping[str, Any]


class ErrorDetail(TypedDict):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorBody(TypedDict):
    error: ErrorDetail


class AnthropicErrorDetail(TypedDict):
    type: str
    message: str


class AnthropicError(TypedDict):
    type: Literal["error"]
    error: AnthropicErrorDetail


class OllamaError(TypedDict):
    error: str


class TeiError(TypedDict):
    error: str
    error_type: str


class CohereError(TypedDict):
    message: str


def event(chunk: Json) -> bytes:
    return b"data: " + to_json(chunk) + b"\n\n"


def named_event(chunk: Json) -> bytes:
    return f"event: {chunk['type']}\n".encode() + event(chunk)


@dataclass(frozen=True)
class Dialect:
    error_schema: type
    error_body: Callable[[int, ErrorDetail], Json]  # Given the status.
    frame: Callable[[Json], bytes] = event
    frame_end: bytes = b"\n\n"
    stream_type: str = "text/event-stream; charset=utf-8"
    stream_end: bytes = b""

    @property
    def documented_errors(self) -> dict[int | str, dict[str, Any]]:
        return {
            "4XX": {"model": self.error_schema, "description": "The request was refused."},
            "5XX": {"model": self.error_schema, "description": "The server failed."},
        }


_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
}
_TEI_TYPES = {429: "Overloaded", 500: "Backend", 503: "Unhealthy"}


def _anthropic_error(status: int, error: ErrorDetail) -> AnthropicError:
    # At these words, agents shorten their history and try again.
    opening = "prompt is too long: " if error["code"] == "context_length_exceeded" else ""
    kind = _ANTHROPIC_TYPES.get(status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": opening + error["message"]}}


def _tei_error(status: int, error: ErrorDetail) -> TeiError:
    return {"error": error["message"], "error_type": _TEI_TYPES.get(status, "Validation")}


OPENAI = Dialect(ErrorBody, lambda _, error: {"error": error}, stream_end=b"data: [DONE]\n\n")
LLAMA_CPP = Dialect(ErrorBody, OPENAI.error_body)
ANTHROPIC = Dialect(AnthropicError, _anthropic_error, named_event)
OLLAMA = Dialect(
    OllamaError,
    lambda _, error: {"error": error["message"]},
    lambda chunk: to_json(chunk) + b"\n",
    frame_end=b"\n",
    stream_type="application/x-ndjson",
)
TEI = Dialect(TeiError, _tei_error)
COHERE = Dialect(CohereError, lambda _, error: {"message": error["message"]})

_BY_PATH = {
    "/v1/messages": ANTHROPIC,
    "/api": OLLAMA,
    "/embed": TEI,
    "/info": TEI,
    "/v2/embed": COHERE,
    "/infill": LLAMA_CPP,
}


def dialect_of(path: str) -> Dialect:
    return next(
        (each for root, each in _BY_PATH.items() if f"{path}/".startswith(f"{root}/")), OPENAI
    )

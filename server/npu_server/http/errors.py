"""Every failure's status and message."""

import json
import logging
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from npu_engine import (
    ContextLengthError,
    EngineError,
    EngineStoppedError,
    InvalidRequestError,
    LoadError,
    OverloadedError,
    UnknownModelError,
)
from npu_server.http import logs
from npu_server.http.dialects import ErrorDetail, dialect_of

logger = logging.getLogger(__name__)


class DeadlineError(EngineError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"The request did not finish within its deadline of {seconds:g} s.")


class SessionExpiredError(EngineError):
    """A live session has reached one of its limits."""


class SlowReaderError(EngineError):
    def __init__(self, tokens: int) -> None:
        super().__init__(f"The stream was read too slowly, and fell {tokens:,} tokens behind.")


class RelayedError(EngineError):
    """One that another process has already described."""

    def __init__(self, status: int, detail: ErrorDetail) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail


_KINDS = {408: "timeout_error", 429: "rate_limit_error"}

# The first that matches gives the status and the code.
_STATUS: list[tuple[type[EngineError], int, str | None]] = [
    (UnknownModelError, 404, "model_not_found"),
    (ContextLengthError, 400, "context_length_exceeded"),
    (InvalidRequestError, 400, None),
    (OverloadedError, 429, "rate_limit_exceeded"),
    (DeadlineError, 408, "deadline_exceeded"),
    (SessionExpiredError, 408, "session_expired"),
    (SlowReaderError, 408, "slow_reader"),
    (EngineStoppedError, 503, "engine_stopped"),
    (LoadError, 500, "model_load_failed"),
    (EngineError, 500, None),
]


@contextmanager
def naming(fields: Mapping[str, str]) -> Iterator[None]:
    """Gives a refusal the route's own name for the field at fault."""
    try:
        yield
    except InvalidRequestError as error:
        if (old := error.param or "") in fields:
            error.param = fields[old]
            if str(error).startswith(f"{old} "):
                error.args = (error.param + str(error).removeprefix(old),)
        raise


def install(app: FastAPI, paths: Collection[str]) -> None:
    """`paths` are those that a client reaches from a base URL."""

    async def handle(request: Request, error: Exception) -> Response:
        path = request.scope["path"]
        if isinstance(error, HTTPException) and error.status_code == 404 and path not in paths:
            error = _near_miss(path, paths) or error
        response = error_response(error, path)
        _release(error)
        return response

    for kind in (EngineError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, handle)


def _near_miss(path: str, paths: Collection[str]) -> HTTPException | None:
    if (meant := f"/v1{path}") in paths:
        return HTTPException(404, f"The path lacks /v1: it is {meant}. Add /v1 to the base URL.")
    if (meant := path.removeprefix("/v1")) in paths:
        return HTTPException(404, f"The path is {meant}. Take /v1 off the end of the base URL.")
    return None


def _release(error: BaseException | None) -> None:
    """One that came from a thread is in a cycle, which would keep the body until a collection."""
    while error:
        error.__traceback__ = None
        error.__context__, error = None, error.__context__


def error_response(error: Exception, path: str) -> Response:
    status, detail = describe(error)
    body = dialect_of(path).error_body(status, detail)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if status == 429:
        headers["retry-after"] = "1"
    if isinstance(error, DeadlineError):  # OpenAI's SDK would run it twice more.
        headers["x-should-retry"] = "false"
    # As ASCII, since a message may quote text that is not valid Unicode.
    return Response(json.dumps(body), status, headers, "application/json")


def status_of(error: Exception) -> int:
    """Unlike `describe`, it leaves nothing in the log."""
    if isinstance(error, HTTPException):
        return error.status_code
    if isinstance(error, RelayedError):
        return error.status
    return next((status for kind, status, _ in _STATUS if isinstance(error, kind)), 500)


def describe(error: Exception) -> tuple[int, ErrorDetail]:
    param = code = None
    match error:
        case HTTPException(__cause__=EngineError() | RequestValidationError() as cause):
            return describe(cause)  # FastAPI wraps whatever is raised while it reads a body.
        case RelayedError():
            status, detail = error.status, error.detail
            message, param, code = detail["message"], detail["param"], detail["code"]
        case EngineError():
            status, code = next(row[1:] for row in _STATUS if isinstance(error, row[0]))
            message, param = str(error), getattr(error, "param", None)
        case RequestValidationError():
            status, (message, param) = 400, _explain(error)
        case HTTPException():
            status = error.status_code
            code = "invalid_api_key" if status == 401 else None
            message = f"{error.detail}: {error.__cause__}." if error.__cause__ else error.detail
        case _:
            # Without the error's own message, which may quote the request.
            stack = "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
            logger.error("A request failed unexpectedly.", extra={"fields": {"traceback": stack}})
            status, message = 500, "The server failed; its log has the cause."
    logs.note(error=code or type(error).__name__)
    kind = "server_error" if status >= 500 else _KINDS.get(status, "invalid_request_error")
    return status, {"message": message, "type": kind, "param": param, "code": code}


def _explain(error: RequestValidationError) -> tuple[str, str | None]:
    """A message, and the field at fault."""
    problem = error.errors()[0]
    path = problem["loc"][1:]
    if problem["type"] == "json_invalid":
        return f"The body is not JSON: {problem['ctx']['error']} at character {path[0]}.", None
    if not path:
        return "The body must be a JSON object, sent as Content-Type: application/json.", None
    where = ".".join(str(step)[:100] for step in path)
    return f"{where}: {problem['msg']}.", str(path[0])

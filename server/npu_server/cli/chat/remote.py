"""Answers from a running server, through OpenAI's chat route."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from npu_server.cli.chat.terminal import Answerer, Message, Reply
from npu_server.settings import StartupError

_TIMEOUT = httpx.Timeout(None, connect=10)  # A long prompt or a lazy model may take minutes.


@contextmanager
def connected(url: str, key: str | None, model: str | None, **fields: Any) -> Iterator[Answerer]:
    base = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
    headers = {"authorization": f"Bearer {key}"} if key else {}
    with _explaining(base):
        http = httpx.Client(base_url=base, headers=headers, timeout=_TIMEOUT)

    def answer(messages: list[Message]) -> Reply:
        body = {"model": name, "messages": messages, "stream": True, **fields}
        with _explaining(base), http.stream("POST", "/v1/chat/completions", json=body) as response:
            yield from _read_stream(_checked(response))

    with http:
        with _explaining(base):  # A wrong address or key is found before anything is typed.
            offered = _checked(http.get("/v1/models")).json()["data"]
            name = model or _first_to_chat(offered)
        yield answer


def _first_to_chat(offered: list[dict[str, Any]]) -> str:
    """Other servers do not say what a model can do."""
    for each in offered:
        if "generate" in each.get("abilities", ["generate"]):
            return str(each["id"])
    raise StartupError("The server has no model that can chat.")


def _read_stream(response: httpx.Response) -> Reply:
    finish_reason = None
    for line in _lines(response):
        data = line.removeprefix(b"data:").strip()
        if not line.startswith(b"data:") or data == b"[DONE]":
            continue
        if "error" in (chunk := json.loads(data)):
            raise StartupError(f"The server failed: {_message(data)}")
        for choice in chunk["choices"]:
            delta = choice.get("delta") or {}
            if thought := delta.get("reasoning_content") or delta.get("reasoning"):
                yield "reasoning", str(thought)
            if text := delta.get("content"):
                yield "content", str(text)
            finish_reason = choice.get("finish_reason") or finish_reason
    if finish_reason is None:
        raise StartupError("The server stopped in the middle of its answer.")
    if finish_reason == "length":
        yield "cut", ""


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """httpx's own would also break at U+2028 and the like, which JSON strings may hold."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
    yield rest


def _checked(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        hint = " Give a key with --api-key." if response.status_code == 401 else ""
        message = _message(response.read())
        raise StartupError(f"The server answered {response.status_code}: {message}{hint}")
    return response


def _message(body: bytes) -> str:
    try:
        text = str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        text = body.decode(errors="replace")
    return " ".join(text.split())[:500].rstrip(".") + "."


@contextmanager
def _explaining(base: str) -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL, OverflowError) as error:
        raise StartupError(
            f"No answer from {base}: {error}; check --url, and that the server is running."
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise StartupError(f"Cannot talk to {base} in the OpenAI API: {error!r:.200}.") from error

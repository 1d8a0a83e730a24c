"""Runs a route's requests and sends the answer, whole or as events, until the client leaves."""

import asyncio
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from npu_engine import Completion, InvalidRequestError, Request, TextModel
from npu_server.bridge import Bridge, Parts
from npu_server.errors import describe
from npu_server.schemas.common import Envelope, GenerationBody, Usage

MAX_LOGPROBS = 3_000_000  # Each takes about 200 bytes until the reply is sent.

Json = Mapping[str, Any]

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Or nginx holds events back.
]


class Answer(ABC):
    """One route's requests, and how it words their results. Requests go prompt by prompt."""

    requests: list[Request]

    def __init__(self, body: GenerationBody, model: TextModel, id_prefix: str) -> None:
        self.arrival = time.monotonic()
        self.options = body
        self.envelope = Envelope(
            id=f"{id_prefix}-{uuid.uuid4().hex}", created=int(time.time()), model=model.name
        )

    @abstractmethod
    def whole(self, completions: Sequence[Completion]) -> Json: ...

    @abstractmethod
    def chunks(self, index: int, part: Completion) -> Iterator[Json]: ...

    @abstractmethod
    def usage_chunk(self) -> Json: ...

    def usage(self) -> Usage:
        """Once all have finished. A prompt counts once, however many choices it has."""
        prompts = self.requests[:: self.options.choices_per_prompt]
        prompt_tokens = sum(request.prompt_tokens for request in prompts)
        generated = sum(request.generated for request in self.requests)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": generated,
            "total_tokens": prompt_tokens + generated,
            "prompt_tokens_details": {"cached_tokens": sum(r.cached_tokens or 0 for r in prompts)},
        }


class Reply(Response):
    def __init__(self, bridge: Bridge, answer: Answer) -> None:
        super().__init__()
        if (count := sum(map(_most_logprobs, answer.requests))) > MAX_LOGPROBS:
            raise InvalidRequestError(
                f"The answer could hold {count:,} logprobs, and the limit is {MAX_LOGPROBS:,}; "
                "ask for fewer alternatives, choices or tokens.",
                "logprobs",
            )
        self._bridge = bridge
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._answer
        with self._bridge.generating(answer.requests, answer.arrival) as parts:
            if answer.options.stream:
                sending = asyncio.create_task(self._send_events(parts, send))
            else:
                sending = asyncio.create_task(self._send_whole(parts, scope, receive, send))
            leaving = asyncio.create_task(_until_disconnect(receive))
            try:
                await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
                if sending.done():
                    sending.result()
            finally:
                sending.cancel()
                leaving.cancel()

    async def _follow(self, parts: Parts) -> AsyncIterator[tuple[int, Completion]]:
        unfinished = len(self._answer.requests)
        while unfinished:
            index, part = await parts.get()
            if part.error:
                raise part.error
            unfinished -= part.is_last
            yield index, part

    async def _send_whole(self, parts: Parts, scope: Scope, receive: Receive, send: Send) -> None:
        choices: list[list[Completion]] = [[] for _ in self._answer.requests]
        async for index, part in self._follow(parts):
            choices[index].append(part)

        def render() -> bytes:
            return to_json(self._answer.whole([Completion.join(choice) for choice in choices]))

        body = await run_in_threadpool(render)  # Logprobs can make it megabytes.
        await Response(body, media_type="application/json")(scope, receive, send)

    async def _send_events(self, parts: Parts, send: Send) -> None:
        async def send_event(data: bytes, more: bool = True) -> None:
            body = b"data: " + data + b"\n\n"
            await send({"type": "http.response.body", "body": body, "more_body": more})

        await send({"type": "http.response.start", "status": 200, "headers": [*_EVENT_HEADERS]})
        try:
            async for index, part in self._follow(parts):
                events: Iterable[bytes] = map(to_json, self._answer.chunks(index, part))
                if part.prompt_logprobs:  # Too long to word while other streams wait.
                    events = await run_in_threadpool(list, events)
                for event in events:
                    await send_event(event)
            if self._answer.options.wants_usage:
                await send_event(to_json(self._answer.usage_chunk()))
        except Exception as error:  # A stream that just stops raises nothing in the SDK.
            await send_event(to_json(describe(error)[1]))
        await send_event(b"[DONE]", more=False)


def _most_logprobs(request: Request) -> int:
    if request.params.logprobs is None:
        return 0
    return (len(request.unscored_prompt) + request.max_tokens) * (request.params.logprobs + 1)


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass

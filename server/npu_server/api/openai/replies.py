"""Runs a route's requests and sends the answer, whole or as events, until the client leaves."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from npu_engine import Completion, InvalidRequestError, Job, Request, TextModel
from npu_server.api.bridge import Bridge, Parts, QueueOptions
from npu_server.api.openai.schemas.common import Envelope, Usage
from npu_server.api.openai.schemas.generation import GenerationBody
from npu_server.http.admission import current_claim
from npu_server.http.sending import (
    DONE,
    CancellableResponse,
    error_event,
    event,
    json_response,
    send_events,
)

MAX_LOGPROBS = 3_000_000  # Each takes about 200 bytes until the reply is sent.

Json = Mapping[str, Any]


class Answer(ABC):
    """One route's requests, and how it renders their results. Requests go prompt by prompt."""

    requests: list[Request]
    stream_end = DONE

    def __init__(self, body: GenerationBody, model: TextModel, id_prefix: str) -> None:
        self.options = body
        self.envelope = Envelope(
            id=f"{id_prefix}-{uuid.uuid4().hex}", created=int(time.time()), model=model.name
        )

    @abstractmethod
    def whole(self, completions: Sequence[Completion]) -> Json: ...

    def first_chunks(self) -> Iterable[Json]:
        return ()

    @abstractmethod
    def chunks(self, index: int, part: Completion) -> Iterator[Json]: ...

    @abstractmethod
    def last_chunks(self) -> Iterator[Json]: ...

    def frame(self, chunk: Json) -> bytes:
        return event(to_json(chunk))

    def frame_error(self, error: Exception) -> bytes:
        return error_event(error)

    def usage(self) -> Usage:
        """Once all have finished. A prompt counts once, however many choices it has."""
        prompts = self.requests[:: self.options.choices_per_prompt]
        prompt_tokens = sum(request.prompt_tokens for request in prompts)
        generated = sum(request.generated for request in self.requests)
        usage: Usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": generated,
            "total_tokens": prompt_tokens + generated,
            "prompt_tokens_details": {"cached_tokens": sum(r.cached_tokens or 0 for r in prompts)},
        }
        if thought := sum(request.reasoning_tokens for request in self.requests):
            usage["completion_tokens_details"] = {"reasoning_tokens": thought}
        return usage


class Reply(CancellableResponse):
    def __init__(self, bridge: Bridge, queueing: QueueOptions, answer: Answer) -> None:
        super().__init__()
        if (count := sum(map(_most_logprobs, answer.requests))) > MAX_LOGPROBS:
            raise InvalidRequestError(
                f"The answer could hold {count:,} logprobs, and the limit is {MAX_LOGPROBS:,}; "
                "ask for fewer alternatives, choices or tokens.",
                "logprobs",
            )
        self._bridge, self._queueing, self._answer = bridge, queueing, answer

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._answer
        with self._bridge.running(answer.requests, self._queueing) as parts:
            if answer.options.stream:
                return await send_events(
                    self._events(parts), send, last=answer.stream_end, on_error=answer.frame_error
                )
            choices: list[list[Completion]] = [[] for _ in answer.requests]
            claim, held = current_claim.get(), 0
            async for index, part in parts:
                choices[index].append(part)
                held += part.nbytes
                claim.hold("answer", held, force=True)  # It is newer requests that are refused.
        response = await json_response(lambda: answer.whole(list(map(Completion.join, choices))))
        return await response(scope, receive, send)

    async def _events(self, parts: Parts) -> AsyncGenerator[bytes, None]:
        answer, claim = self._answer, current_claim.get()
        for chunk in answer.first_chunks():
            yield answer.frame(chunk)
        async for index, part in parts:
            frames: Iterable[bytes] = map(answer.frame, answer.chunks(index, part))
            if part.prompt_logprobs:  # They take too long to render while other streams wait.
                frames = await claim.run(partial(list[bytes], frames))
            for frame in frames:
                yield frame
        for chunk in answer.last_chunks():
            yield answer.frame(chunk)


class JobReply(CancellableResponse):
    """Waits for one job that makes no tokens, and then sends what `render` gives."""

    def __init__(
        self, bridge: Bridge, queueing: QueueOptions, job: Job, render: Callable[[], Json]
    ) -> None:
        super().__init__()
        self._bridge, self._queueing, self._job, self._render = bridge, queueing, job, render

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._bridge.running([self._job], self._queueing) as parts:
            await anext(parts)
        response = await json_response(self._render)
        await response(scope, receive, send)


def _most_logprobs(request: Request) -> int:
    if request.params.logprobs is None:
        return 0
    return (len(request.unscored_prompt) + request.max_tokens) * (request.params.logprobs + 1)

"""Runs a route's requests and sends the answer, whole or as events, until the client leaves."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.types import Receive, Scope, Send

from npu_engine import Completion, InvalidRequestError, Job, Request, SamplingParams, TextModel
from npu_server.api.bridge import Bridge, Parts, QueueOptions
from npu_server.api.openai.schemas.common import Envelope, Usage
from npu_server.api.openai.schemas.generation import GenerationBody
from npu_server.http.admission import current_claim
from npu_server.http.dialects import OPENAI
from npu_server.http.sending import (
    CancellableResponse,
    error_frame,
    json_response,
    send_events,
)

MAX_LOGPROBS = 3_000_000  # Each takes about 200 bytes until the reply is sent.

UNENFORCED_HEADER, OMITTED_HEADER = "x-unenforced", "x-omitted-tools"

Json = Mapping[str, Any]


class Answer(ABC):
    """One route's requests, and how it renders their results. Requests go prompt by prompt."""

    requests: list[Request]
    dialect = OPENAI
    is_cut_short = False  # Once it is set, the rest of the requests' work is dropped.

    def __init__(self, body: GenerationBody, model: TextModel, id_prefix: str) -> None:
        self.options = body
        self.first_part_at: float | None = None  # By `time.monotonic`.
        self.envelope = Envelope(
            id=f"{id_prefix}-{uuid.uuid4().hex}", created=int(time.time()), model=model.name
        )

    @property
    def headers(self) -> dict[str, str]:
        """They name what the request asked for, and does not get."""
        names = {
            UNENFORCED_HEADER: self.requests[0].unenforced | self.options.unenforced,
            OMITTED_HEADER: self.options.omitted_tools,
        }
        return {header: ", ".join(sorted(each)) for header, each in names.items() if each}

    @property
    def requests_per_prompt(self) -> int:
        return self.options.choices_per_prompt

    def receive(self, part: Completion) -> Completion:
        """Sees each part as it comes, streamed or not."""
        self.first_part_at = self.first_part_at or time.monotonic()
        return part

    def seconds_spent(self) -> tuple[float, float]:
        """Once the first request has finished: on its prompt, and on the tokens after the first."""
        now = time.monotonic()
        first = self.first_part_at or now
        return first - (self.requests[0].started_at or first), now - first

    @abstractmethod
    def whole(self, completions: Sequence[Completion]) -> Json: ...

    def first_chunks(self) -> Iterable[Json]:
        return ()

    @abstractmethod
    def chunks(self, index: int, part: Completion) -> Iterator[Json]: ...

    @abstractmethod
    def last_chunks(self) -> Iterator[Json]: ...

    def frame(self, chunk: Json) -> bytes:
        return self.dialect.frame(chunk)

    def frame_error(self, error: Exception) -> bytes:
        return error_frame(self.dialect, error)

    def usage(self) -> Usage:
        """Once all have finished. A prompt counts once, however many choices it has."""
        prompts = self.requests[:: self.requests_per_prompt]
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
                    self._events(parts),
                    send,
                    answer.dialect,
                    headers=answer.headers,
                    on_error=answer.frame_error,
                )
            choices: list[list[Completion]] = [[] for _ in answer.requests]
            claim, held = current_claim.get(), 0
            async for index, part in parts:
                choices[index].append(answer.receive(part))
                held += part.nbytes
                claim.hold("answer", held, force=True)  # It is newer requests that are refused.
                if answer.is_cut_short:
                    break
        response = await json_response(
            lambda: answer.whole(list(map(Completion.join, choices))), answer.headers
        )
        return await response(scope, receive, send)

    async def _events(self, parts: Parts) -> AsyncGenerator[bytes, None]:
        answer, claim = self._answer, current_claim.get()
        for chunk in answer.first_chunks():
            yield answer.frame(chunk)
        async for index, part in parts:
            frames: Iterable[bytes] = map(answer.frame, answer.chunks(index, answer.receive(part)))
            if part.prompt_logprobs:  # They take too long to render while other streams wait.
                frames = await claim.run(partial(list[bytes], frames))
            for frame in frames:
                yield frame
            if answer.is_cut_short:
                break
        for chunk in answer.last_chunks():
            yield answer.frame(chunk)


class JobReply(CancellableResponse):
    """Waits for one job that makes no tokens, and then sends what `render` gives."""

    def __init__(
        self,
        bridge: Bridge,
        queueing: QueueOptions,
        job: Job,
        render: Callable[[], Json | list[Any]],
    ) -> None:
        super().__init__()
        self._bridge, self._queueing, self._job, self._render = bridge, queueing, job, render

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._bridge.running([self._job], self._queueing) as parts:
            await anext(parts)
        response = await json_response(self._render)
        await response(scope, receive, send)


def within_context(params: SamplingParams, model: TextModel, prompt_tokens: int) -> SamplingParams:
    """With no more `max_tokens` than fit. A prompt that leaves no room is still refused."""
    is_too_many = (params.max_tokens or 0) > model.max_model_len - prompt_tokens
    return replace(params, max_tokens=None) if is_too_many else params


def _most_logprobs(request: Request) -> int:
    if request.params.logprobs is None:
        return 0
    tokens = (len(request.unscored_prompt) + request.max_tokens) * request.params.num_beams
    return tokens * (request.params.logprobs + 1)

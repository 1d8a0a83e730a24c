"""Sends streamed completions, and times their chunks."""

import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import httpx

# Ordinary tokens in any vocabulary of 32,000 or more.
_TOKEN_IDS = range(1000, 30000)


class BenchError(Exception):
    """The server cannot be reached, refused a request, or did less than it was asked."""


@dataclass
class Timing:
    sent: float
    chunks: list[float] = field(default_factory=list)  # When each arrived.
    prompt_tokens: int = 0
    output_tokens: int = 0


class Client:
    def __init__(
        self,
        http: httpx.AsyncClient,
        fields: Sequence[Mapping[str, Any]],
        seed: str,
        on_done: Callable[[], None],
    ) -> None:
        """Requests take the sets of `fields` in turn. A field that is None is left out."""
        self.random = random.Random(seed)
        self._http = http
        self._fields = cycle(fields)
        self._on_done = on_done
        # No two prompts start alike, so a prefix cache never helps.
        self._openings = iter(self.random.sample(_TOKEN_IDS, len(_TOKEN_IDS)))

    async def complete(
        self, tokens_in: int, tokens_out: int, on_chunk: Callable[[], None] = lambda: None
    ) -> Timing:
        body = {
            "prompt": [next(self._openings), *self.random.choices(_TOKEN_IDS, k=tokens_in - 1)],
            "max_tokens": tokens_out,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
            **next(self._fields),
        }
        body = {name: value for name, value in body.items() if value is not None}
        timing = Timing(sent=time.perf_counter())
        try:
            async with self._http.stream("POST", "/v1/completions", json=body) as response:
                if not response.is_success:
                    reason = " ".join((await response.aread()).decode(errors="replace").split())
                    raise BenchError(
                        f"The server answered {response.status_code}: {reason[:300]!r}"
                    )
                async for line in response.aiter_lines():
                    data = line.removeprefix("data:").strip()
                    if line.startswith("data:") and data != "[DONE]":
                        _record(json.loads(data), timing)
                        on_chunk()
        except (httpx.HTTPError, ValueError, LookupError) as error:
            raise BenchError(f"No usable reply from {self._http.base_url}: {error!r}.") from error
        if timing.output_tokens < tokens_out or not timing.chunks:
            raise BenchError(
                f"The server reported {timing.output_tokens} of {tokens_out} tokens; "
                "it must honour ignore_eos and stream_options.include_usage."
            )
        self._on_done()
        return timing


def _record(chunk: dict[str, Any], timing: Timing) -> None:
    if "error" in chunk:
        raise BenchError(f"The server failed a request: {chunk['error']!r}")
    if usage := chunk.get("usage"):
        timing.prompt_tokens = usage["prompt_tokens"]
        timing.output_tokens = usage["completion_tokens"]
    for choice in chunk.get("choices") or ():
        # Some servers send the finish reason in a chunk of its own, which is not a token.
        only_closes = choice.get("finish_reason") and not choice["text"] and timing.chunks
        if not only_closes:
            timing.chunks.append(time.perf_counter())

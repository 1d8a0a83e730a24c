"""The shapes of load, and the figures taken from each."""

import asyncio
import math
import random
from dataclasses import dataclass
from itertools import pairwise

from npu_server.bench.client import Client, Timing


@dataclass(frozen=True)
class Workload:
    clients: int
    requests: int
    tokens_in: int
    tokens_out: int
    rate: float | None = None  # Arrivals a second. If set, requests do not wait for one another.
    long_prompts: int = 0  # These arrive in turn once every stream is under way.


LONG_PROMPT_TOKENS = 1500

WORKLOADS = {
    "single": Workload(clients=1, requests=4, tokens_in=128, tokens_out=128),
    "batch": Workload(clients=16, requests=32, tokens_in=128, tokens_out=128),
    "prefill": Workload(clients=1, requests=4, tokens_in=1024, tokens_out=1),
    "mixed": Workload(clients=8, requests=8, tokens_in=32, tokens_out=128, long_prompts=3),
    "poisson": Workload(clients=0, requests=64, tokens_in=128, tokens_out=128, rate=1.0),
}


async def drive(workload: Workload, client: Client) -> tuple[list[Timing], list[Timing]]:
    """The timings of the streams, and of the long prompts."""
    slots = asyncio.Semaphore(workload.requests if workload.rate else workload.clients)
    under_way = [asyncio.Event() for _ in range(workload.requests)]

    async def stream(delay: float, started: asyncio.Event) -> Timing:
        await asyncio.sleep(delay)
        async with slots:
            return await client.complete(workload.tokens_in, workload.tokens_out, started.set)

    async def interruptions() -> list[Timing]:
        timings = []
        for started in under_way:
            await started.wait()
        for _ in range(workload.long_prompts):
            await asyncio.sleep(0.1)
            timings.append(await client.complete(LONG_PROMPT_TOKENS, 1))
        return timings

    streams, delay = [], 0.0
    arrivals = random.Random(0)  # The same in every run, and in `plan --simulate`.
    for started in under_way:
        streams.append(stream(delay, started))
        delay += arrivals.expovariate(workload.rate) if workload.rate else 0
    return await asyncio.gather(asyncio.gather(*streams), interruptions())


def figures(streams: list[Timing], long: list[Timing], seconds: float) -> dict[str, float | None]:
    """Rates are over wall time. First-token times are the long prompts', if there are any."""
    waits = [timing.chunks[0] - timing.sent for timing in long or streams]
    gaps = [later - earlier for timing in streams for earlier, later in pairwise(timing.chunks)]
    return {
        "output_tok_s": round(sum(t.output_tokens for t in streams + long) / seconds, 1),
        "prompt_tok_s": round(sum(t.prompt_tokens for t in streams + long) / seconds, 1),
        "ttft_p50_ms": _percentile_ms(waits, 0.5),
        "ttft_p99_ms": _percentile_ms(waits, 0.99),
        "itl_p50_ms": _percentile_ms(gaps, 0.5),
        "itl_p99_ms": _percentile_ms(gaps, 0.99),
        "requests": len(streams + long),
        "wall_s": round(seconds, 2),
    }


def _percentile_ms(seconds: list[float], fraction: float) -> float | None:
    """By nearest rank."""
    return (
        round(1000 * sorted(seconds)[math.ceil(fraction * len(seconds)) - 1], 1)
        if seconds
        else None
    )

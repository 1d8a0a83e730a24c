"""Runs the scheduler on made-up requests, with a roofline for a clock and no weights."""

import math
import random
from collections import deque
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from npu_engine.config import ModelConfig
from npu_engine.errors import LoadError
from npu_engine.npu.buckets import HEAD_ROWS, decode_buckets
from npu_engine.npu.kv_layout import KvLayout
from npu_engine.npu.roofline import Roofline
from npu_engine.scheduling.scheduler import Scheduler, Span
from npu_engine.scheduling.sequence import Sequence

MAX_REQUESTS, MAX_TOKENS_OUT = 20_000, 1_000_000
# Of a replica's capacity. Nearer to it, waits grow without bound.
PLANNED_LOAD = 0.8
_SWEEP = (0.2, 0.4, 0.6, 0.8, 1.0, 1.2)


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """Requests that arrive at random, and share no prefix. Rates are in requests a second."""

    request_rate: float = 1.0
    tokens_in: int = 128
    tokens_out: int = 128
    requests: int = 256
    target_rate: float | None = None  # For all replicas together; by default, `request_rate`.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 1e-6 <= value <= 1e9:
                raise LoadError(f"--{name.replace('_', '-')} must be positive, not {value}.")
        if self.requests > MAX_REQUESTS or self.requests * self.tokens_out > MAX_TOKENS_OUT:
            raise LoadError(
                f"A simulation takes up to {MAX_REQUESTS:,} requests, which write up to "
                f"{MAX_TOKENS_OUT:,} tokens in all; lower --requests."
            )


@dataclass(frozen=True)
class Estimate:
    """One replica at one rate. The figures are named as those of `npuserve bench` are."""

    request_rate: float
    output_tok_s: float
    ttft_p50_ms: float
    ttft_p99_ms: float
    itl_p50_ms: float | None  # None if each answer is one token.
    itl_p99_ms: float | None


@dataclass(frozen=True)
class Forecast:
    estimate: Estimate  # At the traffic's own rate.
    capacity: float  # Requests a second that one replica finishes, if its queue is never empty.
    target_rate: float
    replicas: int
    sweep: list[Estimate]  # From light load to past capacity.


class _Arrival(Sequence):
    def __init__(self, tokens: int, time: float) -> None:
        super().__init__(bytes(tokens))
        self.last_event = time


class Simulation:
    def __init__(
        self,
        config: ModelConfig,
        kv: KvLayout,
        num_blocks: int,
        roofline: Roofline,
        traffic: Traffic,
    ) -> None:
        context, length = kv.context(num_blocks), traffic.tokens_in + traffic.tokens_out
        if length > context:
            raise LoadError(
                f"--tokens-in and --tokens-out come to {length}, but the context is {context}."
            )
        self._config, self._kv, self._pool, self._traffic = config, kv, num_blocks, traffic
        self._seconds = roofline.seconds

    def forecast(self) -> Forecast:
        traffic = self._traffic
        # Enough to keep the batch full, however few the traffic has.
        backlog = min(8 * self._config.max_num_seqs, MAX_TOKENS_OUT // traffic.tokens_out)
        capacity = self.run(math.inf, backlog).output_tok_s / traffic.tokens_out
        target = traffic.target_rate or traffic.request_rate
        replicas = math.ceil(target / (PLANNED_LOAD * capacity))
        sweep = [self.run(load * capacity, traffic.requests) for load in _SWEEP]
        estimate = self.run(traffic.request_rate, traffic.requests)
        return Forecast(estimate, capacity, target, replicas, sweep)

    def run(self, rate: float, requests: int) -> Estimate:
        config, traffic = self._config, self._traffic
        groups = self._kv.cache_groups(self._pool, caches={})
        scheduler: Scheduler[_Arrival] = Scheduler(
            groups, config.max_num_seqs, config.prefill_chunk_size, mixed_batches=config.on_host
        )
        seeded, unfinished = random.Random(0), 0
        pauses = (seeded.expovariate(1) / rate for _ in range(requests - 1))
        arrivals = deque(accumulate(pauses, initial=0.0))
        clock = 0.0
        waits: list[float] = []
        gaps: list[float] = []
        while arrivals or unfinished:
            clock = clock if unfinished else max(clock, arrivals[0])
            # No more than a batch can be admitted, so the rest of the queue need not exist yet.
            while arrivals and arrivals[0] <= clock and unfinished < config.max_num_seqs:
                scheduler.add(_Arrival(traffic.tokens_in, arrivals.popleft()))
                unfinished += 1
            spans = scheduler.schedule()
            clock += self._step_seconds(spans)
            for each, start, end in spans:
                scheduler.advance(each, end - start)
                if end == len(each.tokens):
                    is_first = len(each.tokens) == traffic.tokens_in
                    (waits if is_first else gaps).append(clock - each.last_event)
                    each.last_event = clock
                    each.tokens.append(0)
                    if len(each.tokens) == traffic.tokens_in + traffic.tokens_out:
                        scheduler.remove(each)
                        unfinished -= 1
        throughput = requests * traffic.tokens_out / clock
        return Estimate(
            rate, throughput, *_spread(waits), *(_spread(gaps) if gaps else (None, None))
        )

    def _step_seconds(self, spans: list[Span[_Arrival]]) -> float:
        ends = np.array([span.end for span in spans])
        if all(span.sequence.is_decoding for span in spans):
            bucket = next(rows for rows in decode_buckets(self._config) if rows >= len(spans))
            return self._seconds("decode", bucket, ends)
        lengths = np.concatenate([np.arange(start, end) + 1 for _, start, end in spans])
        seconds = self._seconds("prefill", self._config.prefill_chunk_size, lengths, ends)
        sampled = ends[[end == len(sequence.tokens) for sequence, _, end in spans]]
        slices = (sampled[first : first + HEAD_ROWS] for first in range(0, len(sampled), HEAD_ROWS))
        return seconds + sum(self._seconds("head", HEAD_ROWS, each) for each in slices)


def _spread(seconds: list[float]) -> tuple[float, float]:
    median, p99 = 1000 * np.quantile(seconds, [0.5, 0.99], method="inverted_cdf")
    return float(median), float(p99)

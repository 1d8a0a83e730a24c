"""Runs the scheduler on made-up requests, with a roofline for a clock and no weights."""

import math
import random
from collections import deque
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from npu_engine.errors import LoadError
from npu_engine.scheduling.scheduler import Prefill, Scheduler
from npu_engine.scheduling.sequence import Sequence
from npu_engine.tasks.generation.loader import DecoderLoader
from npu_engine.tasks.generation.programs import HEAD_ROWS, decode_buckets
from npu_engine.tasks.planning.roofline import Roofline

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
        self, loader: DecoderLoader, pool: int, roofline: Roofline, traffic: Traffic
    ) -> None:
        context, length = loader.kv.context(pool), traffic.tokens_in + traffic.tokens_out
        if length > context:
            raise LoadError(
                f"--tokens-in and --tokens-out come to {length}, but the context is {context}."
            )
        self._loader, self._pool, self._traffic = loader, pool, traffic
        self._seconds = roofline.seconds

    def forecast(self) -> Forecast:
        traffic = self._traffic
        # Enough to keep the batch full, however few the traffic has.
        backlog = min(8 * self._loader.config.max_num_seqs, MAX_TOKENS_OUT // traffic.tokens_out)
        capacity = self.run(math.inf, backlog).output_tok_s / traffic.tokens_out
        target = traffic.target_rate or traffic.request_rate
        replicas = math.ceil(target / (PLANNED_LOAD * capacity))
        sweep = [self.run(load * capacity, traffic.requests) for load in _SWEEP]
        estimate = self.run(traffic.request_rate, traffic.requests)
        return Forecast(estimate, capacity, target, replicas, sweep)

    def run(self, rate: float, requests: int) -> Estimate:
        config, traffic = self._loader.config, self._traffic
        groups = self._loader.kv.cache_groups(self._pool, copy=lambda *_: None)
        scheduler: Scheduler[_Arrival] = Scheduler(
            groups, config.max_num_seqs, config.prefill_chunk_size
        )
        seeded, buckets = random.Random(0), decode_buckets(config)
        pauses = (seeded.expovariate(1) / rate for _ in range(requests - 1))
        arrivals = deque(accumulate(pauses, initial=0.0))
        clock = 0.0
        waits: list[float] = []
        gaps: list[float] = []
        while arrivals or scheduler.running or scheduler.waiting:
            if not (scheduler.running or scheduler.waiting):
                clock = max(clock, arrivals[0])
            # Only the head of the queue can be admitted, so the others need not exist yet.
            if arrivals and arrivals[0] <= clock and not scheduler.waiting:
                scheduler.add(_Arrival(traffic.tokens_in, arrivals.popleft()))

            work = scheduler.schedule()
            assert work is not None
            if isinstance(work, Prefill):
                clock += self._prefill_seconds(work)
                counts = {work.sequence: work.end - work.start}
            else:
                lengths = np.array([len(each.tokens) for each in work.sequences])
                bucket = next(rows for rows in buckets if rows >= len(lengths))
                clock += self._seconds("decode", bucket, lengths)
                counts = dict.fromkeys(work.sequences, 1)

            for each, count in counts.items():
                scheduler.advance(each, count)
                if each.computed == len(each.tokens):
                    is_first = len(each.tokens) == traffic.tokens_in
                    (waits if is_first else gaps).append(clock - each.last_event)
                    each.last_event = clock
                    each.tokens.append(0)
                    if len(each.tokens) == traffic.tokens_in + traffic.tokens_out:
                        scheduler.remove(each)
        throughput = requests * traffic.tokens_out / clock
        return Estimate(
            rate, throughput, *_spread(waits), *(_spread(gaps) if gaps else (None, None))
        )

    def _prefill_seconds(self, work: Prefill[_Arrival]) -> float:
        lengths = np.arange(work.start, work.end) + 1
        seconds = self._seconds("prefill", self._loader.config.prefill_chunk_size, lengths)
        is_last = work.end == len(work.sequence.tokens)
        return seconds + is_last * self._seconds("head", HEAD_ROWS, lengths[-1:])


def _spread(seconds: list[float]) -> tuple[float, float]:
    median, p99 = 1000 * np.quantile(seconds, [0.5, 0.99], method="inverted_cdf")
    return float(median), float(p99)

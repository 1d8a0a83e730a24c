"""Runs the scheduler on made-up requests, with estimates of each step for a clock."""

import math
from collections import deque
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, Protocol

import numpy as np

from npu_engine.config import ModelConfig
from npu_engine.npu.buckets import HEAD_ROWS, decode_buckets
from npu_engine.npu.kv_layout import KvLayout
from npu_engine.npu.roofline import Roofline
from npu_engine.npu.traffic import MAX_TOKENS_OUT, Arrival, Traffic
from npu_engine.scheduling.scheduler import Scheduler, Span
from npu_engine.scheduling.sequence import Sequence

# Of a replica's capacity. Nearer to it, waits grow without bound.
PLANNED_LOAD = 0.8
_SWEEP = (0.2, 0.4, 0.6, 0.8, 1.0, 1.2)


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


class _Running(Sequence):
    def __init__(self, arrival: Arrival, number: int, time: float) -> None:
        super().__init__(arrival.tokens(own=number))
        self.arrival, self.last_event = arrival, time


class Clock(Protocol):
    request_seconds: float  # What each request waits outside the engine.

    def step_seconds(self, spans: list[Span[Any]]) -> float: ...


class RooflineClock:
    request_seconds = 0.0

    def __init__(self, config: ModelConfig, roofline: Roofline) -> None:
        self._config, self._seconds = config, roofline.seconds

    def step_seconds(self, spans: list[Span[Any]]) -> float:
        ends = np.array([span.end for span in spans])
        if all(span.sequence.is_decoding for span in spans):
            bucket = next(rows for rows in decode_buckets(self._config) if rows >= len(spans))
            return self._seconds("decode", bucket, ends)
        lengths = np.concatenate([np.arange(start, end) + 1 for _, start, end in spans])
        seconds = self._seconds("prefill", self._config.prefill_chunk_size, lengths, ends)
        sampled = ends[[end == len(sequence.tokens) for sequence, _, end in spans]]
        slices = (sampled[first : first + HEAD_ROWS] for first in range(0, len(sampled), HEAD_ROWS))
        return seconds + sum(self._seconds("head", HEAD_ROWS, each) for each in slices)


class Simulation:
    def __init__(
        self, config: ModelConfig, kv: KvLayout, num_blocks: int, clock: Clock, traffic: Traffic
    ) -> None:
        self._config, self._kv, self._pool = config, kv, num_blocks
        self._clock, self._traffic = clock, traffic

    def forecast(self) -> Forecast:
        arrivals, rate = self._traffic.arrivals, self._traffic.rate
        # Enough to keep the batch full, however few the traffic has.
        mean_out = sum(each.tokens_out for each in arrivals) / len(arrivals)
        wanted = min(8 * self._config.max_num_seqs, int(MAX_TOKENS_OUT / mean_out))
        backlog = list(
            islice(cycle(arrivals), max(wanted, len(arrivals) * self._traffic.is_recorded))
        )
        capacity = self.run(math.inf, backlog).output_tok_s * len(backlog)
        capacity /= sum(each.tokens_out for each in backlog)
        target = self._traffic.target_rate or rate
        replicas = math.ceil(target / (PLANNED_LOAD * capacity))
        sweep = [self.run(load * capacity, arrivals) for load in _SWEEP]
        return Forecast(self.run(rate, arrivals), capacity, target, replicas, sweep)

    def run(self, rate: float, arrivals: list[Arrival]) -> Estimate:
        config = self._config
        groups = self._kv.cache_groups(self._pool, caches={})
        scheduler: Scheduler[_Running] = Scheduler(
            groups, config.max_num_seqs, config.prefill_chunk_size, mixed_batches=config.on_host
        )
        due = deque((each, n, each.time / rate) for n, each in enumerate(arrivals))
        now, unfinished = 0.0, 0
        waits: list[float] = []
        gaps: list[float] = []
        while due or unfinished:
            now = now if unfinished else max(now, due[0][2])
            # No more than a batch can be admitted, so the rest of the queue need not exist yet.
            while due and due[0][2] <= now and unfinished < config.max_num_seqs:
                scheduler.add(_Running(*due.popleft()))
                unfinished += 1
            spans = scheduler.schedule()
            now += self._clock.step_seconds(spans)
            for each, start, end in spans:
                scheduler.advance(each, end - start)
                if end < len(each.tokens):
                    continue
                if (written := end - each.arrival.tokens_in) == 0:
                    waits.append(now - each.last_event + self._clock.request_seconds)
                else:
                    gaps.append(now - each.last_event)
                each.last_event = now
                each.tokens.append(0)
                if written + 1 == each.arrival.tokens_out:
                    scheduler.remove(each)
                    unfinished -= 1
        throughput = sum(each.tokens_out for each in arrivals) / now
        return Estimate(
            rate, throughput, *_spread(waits), *(_spread(gaps) if gaps else (None, None))
        )


def _spread(seconds: list[float]) -> tuple[float, float]:
    median, p99 = 1000 * np.quantile(seconds, [0.5, 0.99], method="inverted_cdf")
    return float(median), float(p99)

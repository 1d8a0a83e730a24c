"""Prometheus metrics, named as vLLM's are after its prefix."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from npu_engine import Completion, Engine, Job, ModelStats, ModelStatus
from npu_server.http.admission import Admission

_OUTCOMES = ("stop", "length", "abort", "error")
_SECONDS = [float(f"{step}e{power}") for power in range(-3, 3) for step in (1, 2.5, 5, 7.5)]

# Name -> the field of ModelStats, and the help text.
_GAUGES = {
    "num_requests_running": ("running", "Requests that hold KV blocks."),
    "num_requests_waiting": ("waiting", "Requests in the queue."),
    "kv_cache_usage_perc": ("kv_cache_usage", "Share of the KV pool that requests hold, 0 to 1."),
}
_COUNTERS = {
    "num_preemptions": ("preemptions", "Requests put back in the queue to make room for others."),
    "prefix_cache_queries": ("prefix_cache_queries", "Tokens looked up in the prefix cache."),
    "prefix_cache_hits": ("prefix_cache_hits", "Tokens found in the prefix cache."),
    "prompt_tokens": ("prompt_tokens", "Prompt tokens processed."),
    "generation_tokens": ("generated_tokens", "Tokens generated."),
    "spec_decode_num_draft_tokens": ("drafted_tokens", "Tokens drafted."),
    "spec_decode_num_accepted_tokens": ("accepted_draft_tokens", "Drafted tokens that were right."),
}
_PROGRAM_COUNTERS = {
    "program_real_rows": ("real_rows", "Rows of a bucket that held a token."),
    "program_padding_rows": ("padding_rows", "Rows of a bucket that were padding."),
    "device_seconds": ("device_seconds", "Measured on the host, and estimated on an NPU."),
}


def http_counter(registry: CollectorRegistry, prefix: str, routes: Iterable[str]) -> Counter:
    counter = Counter(prefix + "http_requests", "Replies.", ["route", "status"], registry=registry)
    # A series that first appears at 1 shows no increase, so those that alerts need start at 0.
    for route in routes:
        for status in (200, 429, 500):
            counter.labels(route, status)
    return counter


class Metrics:
    def __init__(
        self, engine: Engine, prefix: str, admission: Admission, unprepared: Callable[[str], int]
    ) -> None:
        """`unprepared` counts a model's requests that wait outside the engine."""
        self.registry = CollectorRegistry()
        self.registry.register(_EngineCollector(engine, prefix, unprepared))
        Gauge(
            prefix + "request_memory_bytes", "Held by unfinished requests.", registry=self.registry
        ).set_function(lambda: admission.held_bytes)
        ProcessCollector(registry=self.registry)
        models = _base_models(engine)

        def seconds(name: str, text: str) -> Histogram:
            histogram = Histogram(
                prefix + name, text, ["model_name"], registry=self.registry, buckets=_SECONDS
            )
            for model in models:
                histogram.labels(model)
            return histogram

        self.first_token = seconds(
            "time_to_first_token_seconds", "From arrival to the first token."
        )
        self.token_gap = seconds("inter_token_latency_seconds", "Between a request's steps.")
        self.end_to_end = seconds("e2e_request_latency_seconds", "From arrival to the last token.")
        self.queue = seconds("request_queue_time_seconds", "From arrival to the first step.")
        self.prefill = seconds("request_prefill_time_seconds", "From then to the first token.")
        self.decode = seconds("request_decode_time_seconds", "From the first token to the last.")
        self.ended = Counter(
            prefix + "request_success",
            "Requests that ended, by how. Each choice counts as one.",
            ["model_name", "finished_reason"],
            registry=self.registry,
        )
        self._audio = Counter(
            prefix + "audio_seconds", "Audio transcribed.", ["model_name"], registry=self.registry
        )
        self._real_time_factor = Histogram(
            prefix + "audio_real_time_factor",
            "A transcription's time over its recording's length; below 1 is faster than speech.",
            ["model_name"],
            registry=self.registry,
            buckets=_SECONDS[:16],
        )
        for name, model in models.items():
            for outcome in _OUTCOMES:
                self.ended.labels(name, outcome)
            if "transcribe" in model.abilities:
                self._audio.labels(name)
                self._real_time_factor.labels(name)

    def record_audio(self, model: str, seconds: float, audio_seconds: float) -> None:
        self._audio.labels(model).inc(audio_seconds)
        self._real_time_factor.labels(model).observe(seconds / audio_seconds)


class RequestTimer:
    """Records one request's times, and counts it exactly once."""

    def __init__(self, metrics: Metrics, request: Job, arrival: float) -> None:
        self._metrics, self._request, self._model = metrics, request, request.model
        self._arrival = self._last = arrival
        self._first: float | None = None
        self._token_gap = metrics.token_gap.labels(self._model)
        self._next_wait = metrics.first_token.labels(self._model)

    def record(self, part: Completion) -> None:
        now = time.monotonic()
        if part.token_ids:
            self._next_wait.observe(now - self._last)
            self._next_wait, self._first, self._last = self._token_gap, self._first or now, now
        if part.is_last:
            self._record_phases(now)
            self._metrics.ended.labels(self._model, part.finish_reason or "error").inc()

    def _record_phases(self, end: float) -> None:
        """They add up to the whole. A request that makes no tokens spends its time in prefill."""
        metrics, started, first = self._metrics, self._request.started_at or end, self._first or end
        metrics.queue.labels(self._model).observe(started - self._arrival)
        metrics.prefill.labels(self._model).observe(first - started)
        metrics.decode.labels(self._model).observe(end - first)
        metrics.end_to_end.labels(self._model).observe(end - self._arrival)

    def record_cut(self, outcome: str) -> None:
        self._metrics.ended.labels(self._model, outcome).inc()


class _EngineCollector(Collector):
    """Reads the engine when scraped, so that gauges are right with no traffic."""

    def __init__(self, engine: Engine, prefix: str, unprepared: Callable[[str], int]) -> None:
        self._engine, self._prefix, self._unprepared = engine, prefix, unprepared

    def collect(self) -> Iterator[Metric]:
        stats = self._engine.stats()
        loaded = GaugeMetricFamily(
            self._prefix + "model_loaded", "1 while it is in memory.", labels=["model_name"]
        )
        for model, status in _base_models(self._engine).items():
            loaded.add_metric([model], model in stats)
            if waiting := status.waiting + self._unprepared(model):
                now = stats.get(model, ModelStats(running=0, waiting=0))
                stats[model] = replace(now, waiting=now.waiting + waiting)
        yield loaded
        for family, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, (field, text) in table.items():
                metric = family(self._prefix + name, text, labels=["model_name"])
                for model, values in stats.items():
                    metric.add_metric([model], getattr(values, field))
                yield metric
        if any(each.adapter_slots for each in stats.values()):
            yield _adapter_gauge(self._prefix, list(stats.values()))
        yield self._cache_config()
        yield from self._memory()
        yield from self._programs()

    def _cache_config(self) -> Metric:
        """With vLLM's labels, from which gateways work out how many tokens a pool holds."""
        info = GaugeMetricFamily(
            self._prefix + "cache_config_info",
            "The size of a KV pool, in its labels.",
            labels=["model_name", "block_size", "num_gpu_blocks"],
        )
        for plan in self._engine.plans.values():
            if plan.num_kv_blocks:
                info.add_metric([plan.model, str(plan.block_size), str(plan.num_kv_blocks)], 1)
        return info

    def _memory(self) -> Iterator[Metric]:
        where = ["npu", "device"]
        capacity = GaugeMetricFamily(
            self._prefix + "device_memory_capacity_bytes", "A device's usable memory.", labels=where
        )
        reserved = GaugeMetricFamily(
            self._prefix + "device_memory_bytes",
            "Reserved on a device.",
            labels=[*where, "model_name", "purpose"],
        )
        capacities = {}
        for plan in self._engine.plans.values():
            for device, memory in plan.memory_by_device.items():
                capacities[plan.npu, str(device)] = plan.device_bytes
                for purpose, size in memory.items():
                    reserved.add_metric([plan.npu, str(device), plan.model, purpose], size)
        for labels, size in capacities.items():
            capacity.add_metric(labels, size)
        yield from (capacity, reserved)

    def _programs(self) -> Iterator[Metric]:
        stats = self._engine.program_stats()
        for name, (field, text) in _PROGRAM_COUNTERS.items():
            metric = CounterMetricFamily(
                self._prefix + name, text, labels=["model_name", "program"]
            )
            for model, programs in stats.items():
                for program, values in programs.items():
                    metric.add_metric([model, program], getattr(values, field))
            yield metric


def _base_models(engine: Engine) -> dict[str, ModelStatus]:
    return {name: each for name, each in engine.offered().items() if name == each.base_name}


def _adapter_gauge(prefix: str, stats: list[ModelStats]) -> Metric:
    """As vLLM defines it: one series, whose labels hold the facts and whose value is their time."""
    labels = {
        "max_lora": str(max(each.adapter_slots for each in stats)),
        "running_lora_adapters": ",".join(n for each in stats for n in each.running_adapters),
        "waiting_lora_adapters": ",".join(n for each in stats for n in each.waiting_adapters),
    }
    gauge = GaugeMetricFamily(
        prefix + "lora_requests_info", "Adapters in use.", labels=list(labels)
    )
    gauge.add_metric(list(labels.values()), time.time())
    return gauge

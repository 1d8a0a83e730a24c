"""The replicas' metrics and live figures, as one server's."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from npu_engine import KvBlocks
from npu_server.api.operations import LiveModel, Stats

_STATES = ("unloaded", "unloading", "loading", "loaded")  # Of the replicas', the last one shows.


class ReplicaMetrics(Collector):
    """Each series keeps its replica's name, since a sum of counters would fall when one died."""

    def __init__(self, prefix: str, replicas: list[tuple[str, list[Metric]]]) -> None:
        self._prefix, self._replicas = prefix, replicas

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            self._prefix + "replicas", "Replicas that answered.", len(self._replicas)
        )
        merged: dict[str, Metric] = {}
        for replica, families in self._replicas:
            for each in families:
                family = merged.setdefault(
                    each.name, Metric(each.name, each.documentation, each.type)
                )
                for sample in each.samples:
                    family.add_sample(
                        sample.name, sample.labels | {"replica": replica}, sample.value
                    )
        yield from merged.values()


def total_stats(replicas: Iterable[Stats]) -> Stats:
    models: dict[str, LiveModel] = {}
    for model in (each for stats in replicas for each in stats["models"]):
        if (total := models.setdefault(model["name"], model)) is not model:
            for name in ("running", "waiting", "prompt_tokens", "generated_tokens", "preemptions"):
                total[name] += model[name]
            total["memory_bytes"] += model["memory_bytes"]
            total["state"] = max(total["state"], model["state"], key=_STATES.index)
            total["error"] = total["error"] or model["error"]
            total["batch"] += model["batch"]
            pools = astuple(total["kv_blocks"]), astuple(model["kv_blocks"])
            total["kv_blocks"] = KvBlocks(*map(sum, zip(*pools, strict=True)))
    return {"models": list(models.values())}

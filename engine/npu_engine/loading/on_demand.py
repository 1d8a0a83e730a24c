"""The steps of loading a model beside those that are being served, within what they leave."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from npu_engine.config import ModelConfig
from npu_engine.device.executors import Executor
from npu_engine.device.ledger import Ledger
from npu_engine.errors import LoadError
from npu_engine.loading.budget import Share, share_memory
from npu_engine.loading.build import Build
from npu_engine.loading.loader import LoadedModel, load_model, reserve_memory
from npu_engine.loading.planner import Plan, Planner, plan_of
from npu_engine.loading.precompile import NotCachedError, Precompiler, ReadOnlyCache
from npu_engine.loading.source import ModelSource
from npu_engine.runtime.interpreter import giving_way
from npu_engine.weights.cache import CompileCache

logger = logging.getLogger(__name__)

_LEAST_CONTEXT = 4096  # Without --max-model-len, others are unloaded for no more than this.


@dataclass(frozen=True)
class PendingModel:
    """One that has its files, and would fit if it were alone."""

    config: ModelConfig
    build: Build
    least_context: int

    @property
    def name(self) -> str:
        return self.config.served_name


class OnDemandLoader:
    def __init__(
        self, executor: Executor, ledger: Ledger, cache: CompileCache, plans: Iterable[Plan]
    ) -> None:
        """`plans` are those of the models that are loaded already."""
        self._executor, self._ledger, self._cache = executor, ledger, cache
        self.plans = {plan.model: plan for plan in plans}  # Of all that hold memory.
        self._shares: dict[str, Share] = {}  # Of those that are being loaded.
        self._precompiler = Precompiler(executor.name, cache)

    def prepare(self, config: ModelConfig) -> PendingModel:
        """Whatever can fail before the model takes memory, so that none is unloaded in vain."""
        with giving_way():
            source = ModelSource(config)
            planner = Planner([source], self._ledger.capacity)
            alone, (build,) = planner.plan(0), planner.builds
        if alone.problem:
            raise LoadError(alone.problem)
        source.fetch_all()  # Other loads need not wait for a download.
        least_context = min(alone.max_model_len, config.max_model_len or _LEAST_CONTEXT)
        pending = PendingModel(config, build, least_context)
        if not self._fits(pending, ()):
            with giving_way():
                build.check_small_files()
        return pending

    def fewest_to_unload(self, pending: PendingModel, idle: Sequence[str]) -> Sequence[str] | None:
        """The first of `idle` that free enough, less any whose memory is of no help.

        None if all of them are not enough.
        """
        heads = (idle[:count] for count in range(len(idle) + 1))
        if (leaving := next((each for each in heads if self._fits(pending, each)), None)) is None:
            return None
        for name in reversed(leaving):
            if self._fits(pending, others := [each for each in leaving if each != name]):
                leaving = others
        return leaving

    def reserve(self, pending: PendingModel) -> None:
        share = self._shares[pending.name] = self._share(pending.build, ())
        reserve_memory(pending.build, share.num_blocks, self._ledger)
        self.plans = self.plans | {pending.name: plan_of(pending.build, share)}

    def load(self, pending: PendingModel) -> LoadedModel:
        """Into the memory that was reserved for it."""
        build, share = pending.build, self._shares.pop(pending.name)

        def load_from(cache: CompileCache) -> LoadedModel:
            with giving_way():
                # It takes none of what is spare, which another load may have been given.
                own = replace(share, spare=dict.fromkeys(share.spare, 0))
                loaded, used = load_model(build, own, self._executor, self._ledger, cache)
            if not build.config.on_host:
                left = {device: share.spare[device] + used.spare[device] for device in share.spare}
                self.plans[pending.name] = plan_of(build, replace(used, spare=left))
            return loaded

        with suppress(NotCachedError):
            return load_from(ReadOnlyCache(self._cache))
        self._precompiler.run(pending.config)
        with suppress(NotCachedError):
            return load_from(ReadOnlyCache(self._cache))
        logger.warning(
            "The compile cache did not keep %s, so it is compiled again beside the running "
            "requests; check that --cache-dir can be written.",
            pending.name,
        )
        return load_from(self._cache)

    def release(self, name: str) -> None:
        self.plans = {other: plan for other, plan in self.plans.items() if other != name}
        self._ledger.release(name)

    def close(self) -> None:
        self._precompiler.close()

    def _fits(self, pending: PendingModel, without: Collection[str]) -> bool:
        build = pending.build
        share = self._share(build, without)
        free = self._ledger.free + sum(map(self._ledger.held, without))
        if not share.fits or sum(build.host_memory(share.num_blocks).values()) > free:
            return False
        return not build.kv or build.kv.context(share.num_blocks) >= pending.least_context

    def _share(self, build: Build, without: Collection[str]) -> Share:
        ledger = self._ledger
        taken = Counter(
            {("host", 0): ledger.capacity - ledger.free - sum(map(ledger.held, without))}
        )
        for name, plan in self.plans.items():
            if name not in without and plan.npu != "host":
                for device, memory in plan.memory_by_device.items():
                    taken[plan.npu, device] += sum(memory.values())
        (share,) = share_memory([build], self._ledger.capacity, taken)
        return share

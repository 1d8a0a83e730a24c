"""The steps by which any model reaches the device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from npu_engine.compiler.cache import CompileCache
from npu_engine.device.executors import Executor
from npu_engine.device.npus import NPUS
from npu_engine.device.program import Program
from npu_engine.device.runtime import Estimator, LoadedProgram
from npu_engine.models.stack import Network
from npu_engine.tasks.compiled import CompiledNetwork
from npu_engine.tasks.job import Task
from npu_engine.tasks.origin import Origin
from npu_engine.tasks.planning.roofline import Roofline
from npu_engine.tasks.planning.rules import held_to_device
from npu_engine.tasks.served import ServedModel

# Bytes by purpose.
Memory = dict[str, int]


class Started(NamedTuple):
    model: ServedModel
    task: Task
    programs: Mapping[str, LoadedProgram]


class Loader(ABC):
    """Making one reads only settings, so that a plan can do so too. Then `compile`, then `start`.

    `pool` is a count of KV blocks, and 0 for a model that has none.
    """

    def __init__(self, origin: Origin, network: Network) -> None:
        self.origin, self.network = origin, network
        self.config = held_to_device(origin.config, network)
        self.compiled = CompiledNetwork(origin, self.config, network)

    @abstractmethod
    def host_memory(self, pool: int) -> Memory:
        """What the emulator needs. Its "programs" are a guess, as they are not compiled yet."""

    @abstractmethod
    def npu_memory(self, pool: int) -> Memory:
        """What each of its devices would need."""

    def memory(self, pool: int) -> Memory:
        return self.host_memory(pool) if self.config.on_host else self.npu_memory(pool)

    def prepare(self) -> None:  # noqa: B027
        """Read the small files that it needs, so that a bad one is found before the long work."""

    def compile(self, executor: Executor, cache: CompileCache) -> None:
        self.prepare()
        self.compiled.compile(executor, cache, self._programs)

    @abstractmethod
    def start(self, pool: int) -> Started: ...

    @abstractmethod
    def _programs(self) -> list[Program]: ...

    def _estimator(self) -> Estimator | None:
        npu = NPUS.get(self.config.npu or "host")
        return Roofline(self.network, self.config, npu.peak).seconds if npu else None

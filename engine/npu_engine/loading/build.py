"""What a builder says of a model. The planner sizes it, and the loader starts it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Array, Buffer, round_up
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.loading.compiled import CompiledNetwork
from npu_engine.loading.source import ModelSource
from npu_engine.models.parameters import ParameterReader
from npu_engine.models.stack import Network
from npu_engine.npu.kv_layout import KvLayout
from npu_engine.npu.memory import adapter_memory, tower_memory, tower_parameters, weight_memory
from npu_engine.npu.placement import Placement, place
from npu_engine.npu.profiles import ALIGNMENT, PROGRAM_BYTES
from npu_engine.pipelines.decoding.adapters import AdapterStore, slot_buffers
from npu_engine.pipelines.decoding.drafters import Drafter
from npu_engine.pipelines.served import ServedModel
from npu_engine.runtime.job import Worker
from npu_engine.weights.block_files import BlockFiles

Memory = dict[str, int]  # Bytes by purpose.


class Part(NamedTuple):
    """Programs that share no weights with the rest, so that other devices can hold them."""

    num_programs: int  # Their names start with the part's.
    modules: str = ""  # How the names of its parameters in the tower start.


@dataclass(frozen=True)
class DeviceState:
    """What a model holds on the device, besides its weights."""

    num_blocks: int  # In its KV pool; 0 if it has none.
    context: int  # The longest sequence that the pool holds.
    caches: Mapping[str, Array]
    adapters: AdapterStore | None
    draft_model: Drafter | None = None
    block_files: BlockFiles | None = None  # Where its prefix cache outlives the process.


@dataclass(frozen=True, eq=False, kw_only=True)
class Build:
    """Making one reads only the config, so that a plan is quick. Its functions read the rest."""

    source: ModelSource
    config: ModelConfig  # With the device's rules and defaults applied.
    network: Network
    context: int
    inputs_summary: str = ""  # For the log, if it has no KV pool to describe.

    # Its state: a pool of KV blocks for a decoder, or an encoder's KV for the batch in hand.
    kv: KvLayout | None = None
    working_caches: Mapping[str, Buffer] = field(default_factory=dict)

    # On an NPU, the KV of a decoder that only encodes: its blocks, and their bytes on a device.
    fixed_kv: tuple[int, int] | None = None

    compile_programs: Callable[[], list[Program]]
    program_key: Callable[[], object] = lambda: None  # What they depend on, besides the config.
    num_programs: int  # As an NPU counts them.
    parts: Mapping[str, Part] = field(default_factory=dict)
    activation_bytes: int  # An estimate of their buffers, until they are compiled.
    id_limits: Mapping[str, int] = field(default_factory=dict)  # By the name of an input.

    create_model: Callable[["Build", DeviceState], ServedModel]
    create_worker: Callable[["Build", DeviceState, Mapping[str, LoadedProgram]], Worker]

    parameters: ParameterReader | None = None  # By default, they go by its family's names.
    # Given an idle worker and the context, it raises LoadError unless the answers are right.
    check: Callable[["Build", Worker, int], None] | None = None

    draft: "Build | None" = None  # Its speculative model.

    @property
    def lone_pool(self) -> int:
        """The blocks that one sequence of full length needs."""
        return max(self.kv.least_pool, self.kv.blocks_per_sequence) if self.kv else 0

    @cached_property
    def compiled(self) -> CompiledNetwork:
        source = self.source
        reader = self.parameters or ParameterReader(source.checkpoint, source.family, self.network)
        return CompiledNetwork(source, self.config, reader)

    def check_small_files(self) -> None:
        """Reads the tokenizer, the processor and their settings, which may be a LoadError."""
        self.create_model(self, DeviceState(0, self.context, {}, None))

    @cached_property
    def placement(self) -> Placement:
        return place(self.config, self.parts, has_kv=self.kv is not None)

    def memory(self, num_blocks: int, *, as_compiled: bool = False) -> dict[int, Memory]:
        """What it needs on each device. Its programs' share is a guess, unless `as_compiled`."""
        config, placement = self.config, self.placement
        if config.on_host:
            return {0: self.host_memory(num_blocks)}
        memory = defaultdict[int, Counter[str]](Counter)
        tower, programs = tower_parameters(self.network), self._program_bytes("", as_compiled)
        for name, devices in placement.apart.items():
            own = tower_parameters(self.network, self.parts[name].modules)
            buffers = self._program_bytes(name, as_compiled)
            tower, programs = tower - own, programs - buffers
            for device in devices:
                memory[device].update(
                    tower=tower_memory(own, config, len(devices)), programs=buffers
                )
        rest = {
            **weight_memory(self.network, config, self.compiled.formats),
            "tower": tower_memory(tower, config, len(placement.devices)),
            "adapter_slots": adapter_memory(self.network, config),
            "programs": programs,
            **(self.kv.device_memory(num_blocks) if self.kv else {}),
            **({"kv_blocks": self.fixed_kv[1]} if self.fixed_kv else {}),
        }
        for device in placement.devices if any(rest.values()) else ():
            memory[device].update(rest)
        return {device: dict(each) for device, each in sorted(memory.items())}

    def _program_bytes(self, part: str, as_compiled: bool) -> int:
        """Of one part's buffers, or with no name, of all."""
        if not as_compiled:
            return PROGRAM_BYTES * (self.parts[part].num_programs if part else self.num_programs)
        own = (each for each in self.compiled.programs if each.name.startswith(part))
        return sum(round_up(each.arena_bytes, ALIGNMENT) for each in own)

    def host_memory(self, num_blocks: int) -> Memory:
        """What the emulator needs, whichever device it emulates."""
        slots = slot_buffers(self.network, self.config) if self.network.takes_adapters else {}
        draft = self.draft.host_memory(self.draft.lone_pool) if self.draft else {}
        return {
            "weights": self.compiled.weight_bytes,
            "adapter_slots": sum(each.nbytes for each in slots.values()),
            "programs": self.activation_bytes,
            "kv_blocks": self.kv.nbytes(num_blocks) if self.kv else 0,
            "working_kv": sum(each.nbytes for each in self.working_caches.values()),
            "speculative_model": sum(draft.values()),
        }

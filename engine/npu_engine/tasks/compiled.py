"""A network's weights and programs on their way to the device, whatever its task."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from npu_engine.compiler.cache import NO_BYTES, CompileCache
from npu_engine.compiler.weights import Weight, convert_weights
from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Array, Buffer, allocate, as_array
from npu_engine.device.formats import WeightFormat
from npu_engine.device.ledger import format_bytes
from npu_engine.device.program import Program
from npu_engine.device.runtime import Device, LoadedProgram
from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.families import family_of
from npu_engine.models.precision import matrix_formats
from npu_engine.models.sources import Sources
from npu_engine.models.spec import ModelSpec
from npu_engine.models.stack import Network
from npu_engine.tasks.tokenizer import Tokenizer


@dataclass
class Origin:
    """A model's files, as far as its config tells of them."""

    config: ModelConfig

    def __post_init__(self) -> None:
        self.checkpoint = checkpoint = Checkpoint(os.fspath(self.config.model))
        self.family = family_of(checkpoint)
        self.model_config: Any = checkpoint.config(self.family.config_type)

    def describe(self, limit: int | None = None) -> ModelSpec:
        with self.checkpoint.reading("config.json"):
            limits = (self.family.context(self.model_config), self.config.max_model_len, limit)
            context = min(each for each in limits if each is not None)
            return self.family.describe(self.model_config, context)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.checkpoint, self.model_config)


class CompiledNetwork:
    def __init__(self, origin: Origin, network: Network, device: Device) -> None:
        """Reserves the weights' memory, and reads none of them yet."""
        self._origin, self._network, self._device = origin, network, device
        self.sources = Sources(origin.checkpoint, origin.family, network)
        weight_format: WeightFormat = origin.config.quantization or origin.config.float_format
        formats = matrix_formats(network, weight_format)
        self._weights = {
            name: Weight(tuple(parameter.shape), formats.get(name))
            for name, parameter in network.named_parameters()
        }
        weight_bytes = sum(weight.nbytes for weight in self._weights.values())
        device.ledger.reserve(weight_bytes, "its weights")
        self.summary = f"{weight_format} weights of {format_bytes(weight_bytes)}"

    def compile(self, cache: CompileCache, build: Callable[[], list[Program]]) -> None:
        checkpoint, executor = self._origin.checkpoint, self._device.executor
        self._places, self._slab = cache.fetch(
            dict[str, Buffer],
            lambda: convert_weights(self._weights, self.sources.read, executor),
            settings=["weights", checkpoint.folder, executor.name, self._weights],
            sources=checkpoint.fingerprint(),
        )
        inert: Any = dict.fromkeys(("name", "quantization", "num_kv_blocks"))
        shapes = replace(self._origin.config, model="", auto_truncate=False, **inert)
        spec = self._network.spec
        self._programs, _ = cache.fetch(
            list[Program],
            lambda: (build(), NO_BYTES),
            settings=[
                "programs",
                checkpoint.settings_read,
                shapes,
                spec.context,
                spec.first_timestamp,
            ],
        )
        self._device.ledger.reserve(sum(p.arena_bytes for p in self._programs), "its programs")

    def load(
        self,
        caches: Mapping[str, Buffer],
        id_limits: Mapping[str, int],
        arrays: Mapping[str, Array] | None = None,
    ) -> dict[str, LoadedProgram]:
        """The caller has reserved the memory of `caches`."""
        shared = {
            **{name: place.view(self._slab) for name, place in self._places.items()},
            **{name: as_array(b) for name, b in self._network.named_buffers() if not b.is_meta},
            # With huge pages, all layers would fault one in on the same step, and stall it.
            **{name: b.view(allocate(b.nbytes, huge_pages=False)) for name, b in caches.items()},
            **(arrays or {}),
        }
        return {
            program.name: LoadedProgram(program, self._device.executor, shared, id_limits)
            for program in self._programs
        }

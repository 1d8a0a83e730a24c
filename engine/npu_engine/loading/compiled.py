"""A network's weights and programs on their way to the device, whatever its task."""

import functools
import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import get_args

import torch
import xxhash
from torch import Tensor

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Array, Buffer, as_array, with_format
from npu_engine.device.call_rules import CallRules
from npu_engine.device.executors import Executor
from npu_engine.device.formats import QUANT_FORMATS, WeightFormat
from npu_engine.device.isa import current_isa, kernels_digest
from npu_engine.device.ledger import format_bytes
from npu_engine.device.program import Program
from npu_engine.device.quantized import QuantizedTensor
from npu_engine.device.runtime import Estimator, LoadedProgram
from npu_engine.errors import DeviceError
from npu_engine.loading.source import ModelSource
from npu_engine.models.parameters import ParameterReader, StoredFormat
from npu_engine.models.precision import expected_formats, matrix_formats
from npu_engine.progress import report
from npu_engine.weights.artifact import CACHE
from npu_engine.weights.cache import NO_BYTES, CompileCache, release
from npu_engine.weights.convert import Weight, convert_weights

logger = logging.getLogger(__name__)


class CompiledNetwork:
    def __init__(
        self, source: ModelSource, config: ModelConfig, parameters: ParameterReader
    ) -> None:
        """Reads no weight yet."""
        self._source, self._config, self.network = source, config, parameters.network
        self.parameters = parameters
        checkpoint = source.checkpoint
        if checkpoint.files.gguf_files:
            self._choose_formats(parameters.stored_formats)
        else:  # The weights may not be here yet, so `find_formats` looks again.
            self._choose_formats(expected_formats(self.network, checkpoint.scheme))
        if source.artifact:
            self._set_formats(self.formats | source.artifact.listed_formats)

    @property
    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.weights.values())

    @property
    def usual_format(self) -> str:
        """The settings' own, or else the one that most of a quantized checkpoint's weights have."""
        return next(iter(self._own_formats()), self._config.weight_format)

    @property
    def summary(self) -> str:
        names = self._own_formats() or [self._config.weight_format]
        return f"{', '.join(names)} weights of {format_bytes(self.weight_bytes)}"

    def find_formats(self) -> None:
        """From the weights' own headers, in place of what the config led one to expect."""
        if artifact := self._source.artifact:  # Another release may have chosen other formats.
            artifact.check_weights()
            self._set_formats({name: artifact.matrix_format(name) for name in self._matrices})
            return
        # Looking takes time, which a model with nothing quantized need not spend at each start.
        checkpoint = self._source.checkpoint
        is_quantized = any(map(checkpoint.quantized_as, checkpoint.tensor_files))
        self._choose_formats(stored := self.parameters.stored_formats if is_quantized else {})
        changed = {n: stored[n] for n in self._matrices if n in stored}
        changed = {n: each for n, each in changed.items() if each.native != self.formats[n]}
        if changed:
            labels = ", ".join(sorted({each.label for each in changed.values()}))
            new = sorted({self.formats[name] for name in changed})
            logger.warning(
                "%s: %d matrices of %s are %s to %s, and take %s.",
                self._config.served_name,
                len(changed),
                labels,
                "rounded again" if QUANT_FORMATS.keys() & new else "widened",
                " or ".join(new),
                format_bytes(sum(self.weights[name].nbytes for name in changed)),
            )

    def read(self, name: str) -> Tensor:
        """A parameter, in its own format."""
        weight = self.weights[name]
        if artifact := self._source.artifact:
            return artifact.tensor(name, weight.shape, weight.matrix_format or "float32")
        return weight.convert(self.parameters.read(name))

    def holds(self, name: str, tensor: Tensor) -> bool:
        """Whether a parameter is these floats, as nearly as it can be told."""
        if not self._source.artifact:
            return torch.equal(self.parameters.read(name).to(tensor.dtype), tensor)
        parameter = self.network.get_parameter(name)  # A tied one is stored under its first name.
        name = next(n for n, each in self.network.named_parameters() if each is parameter)
        weight = self.weights[name]
        return tensor.shape == weight.shape and torch.equal(weight.convert(tensor), self.read(name))

    def compile(
        self,
        executor: Executor,
        cache: CompileCache,
        compile_programs: Callable[[], list[Program]],
        program_key: object,
    ) -> None:
        """`program_key` holds whatever the programs depend on besides the settings."""
        checkpoint = self._source.checkpoint
        self._executor = executor
        if artifact := self._source.artifact:
            model = str(artifact.folder.resolve())
            cache = cache.for_model(model, in_front=artifact.folder / CACHE)
            weight_ids, sources = [artifact.checksum], None
        else:
            sources = checkpoint.fingerprint()
            cache = cache.for_model(checkpoint.files.origin)
            weight_ids = [checkpoint.files.origin, *checkpoint.files.weight_ids()]
        origin = [weight_ids, executor.name, self.weights]
        self._places, self._slab = cache.fetch(
            dict[str, Buffer],
            lambda: convert_weights(self.weights, self.read, executor),
            settings=origin,
            sources=sources,
        )
        report("compiling")
        shapes = [self._config.compiled_settings, self._config.speculates]
        self.programs, _ = cache.fetch(
            list[Program],
            lambda: (compile_programs(), NO_BYTES),
            settings=[checkpoint.settings_read, shapes, program_key],
        )
        checked = [origin, shapes, self._config.kv_format]
        self._remember = partial(cache.fetch, settings=checked, sources=sources)
        cache.claim([origin, shapes])
        cache.tidy()

    def make_up(self, executor: Executor, programs: list[Program]) -> None:
        """In place of `compile`, with random weights, which take a step the same time."""

        @functools.cache
        def random(weight: Weight) -> Tensor:
            if quantized := QUANT_FORMATS.get(weight.matrix_format or ""):
                # In each field of any format, these bytes are a small, plain number.
                blocks = torch.full(quantized.blocks_shape(weight.shape), 0x11, dtype=torch.uint8)
                return QuantizedTensor(blocks, quantized, weight.shape[-1])
            return weight.convert(0.02 * torch.randn(weight.shape, generator=seeded))

        seeded = torch.Generator().manual_seed(0)
        self._executor, self.programs = executor, programs
        self._places, self._slab = convert_weights(
            self.weights, lambda name: random(self.weights[name]), executor
        )

    def identity(self, context: int) -> bytes:
        """Once it is compiled: a digest of all that the bits of its caches depend on."""
        config = self._config
        facts = [
            xxhash.xxh3_128_hexdigest(self._slab.data),
            self.formats,
            self._source.checkpoint.raw_config,
            [config.float_format, config.kv_format, config.block_size, config.model_impl, context],
            [self._executor.name, current_isa(), kernels_digest(), release()],
        ]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).digest()

    def check_once(self, check: Callable[[], object]) -> None:
        """A check that these weights and programs have passed before is not run again."""
        self._remember(bool, lambda: (check() is None, NO_BYTES))

    def load(
        self,
        state: Mapping[str, Array],
        id_limits: Mapping[str, int],
        rules: CallRules | None = None,
        estimator: Estimator | None = None,
    ) -> dict[str, LoadedProgram]:
        """`state` is its caches and adapter slots. `rules` are for its decoder's programs."""
        try:
            weights = {
                name: with_format(place.view(self._slab), self.formats.get(name))
                for name, place in self._places.items()
            }
        except (TypeError, ValueError) as error:
            raise DeviceError(f"its cached weights are malformed: {error}") from error
        constants = {name: as_array(b) for name, b in self.network.named_buffers() if not b.is_meta}
        constants |= self.network.tower.constants if self.network.tower else {}
        return {
            program.name: LoadedProgram(
                program,
                self._executor,
                {**weights, **constants, **state},
                id_limits,
                rules if program.name.startswith(("prefill", "decode")) else None,
                estimator,
            )
            for program in self.programs
        }

    @property
    def _matrices(self) -> list[str]:
        return [name for name, weight in self.weights.items() if weight.matrix_format]

    def _own_formats(self) -> list[str]:
        """Those that came with the checkpoint, the commonest first."""
        sizes = Counter[str]()
        for name in self._matrices:
            sizes[self.formats[name]] += prod(self.weights[name].shape)
        return [name for name, _ in sizes.most_common() if name not in get_args(WeightFormat)]

    def _choose_formats(self, stored: dict[str, StoredFormat]) -> None:
        self._set_formats(matrix_formats(self.network, self._config, stored))

    def _set_formats(self, formats: dict[str, str]) -> None:
        self.formats = formats
        self.weights = {
            name: Weight(tuple(parameter.shape), formats.get(name))
            for name, parameter in self.network.named_parameters()
        }

"""A network's weights and programs on their way to the device, whatever its task."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Array, Buffer, as_array
from npu_engine.device.call_rules import CallRules
from npu_engine.device.executors import Executor
from npu_engine.device.formats import WeightFormat
from npu_engine.device.ledger import format_bytes
from npu_engine.device.program import Program
from npu_engine.device.runtime import Estimator, LoadedProgram
from npu_engine.errors import DeviceError
from npu_engine.loading.source import ModelSource
from npu_engine.models.parameters import ParameterReader
from npu_engine.models.precision import matrix_formats
from npu_engine.progress import report
from npu_engine.weights.artifact import CACHE, WEIGHTS
from npu_engine.weights.cache import NO_BYTES, CompileCache
from npu_engine.weights.convert import Weight, convert_weights

_STORED_FORMATS: dict[str, WeightFormat] = {
    "F32": "float32",
    "BF16": "bfloat16",
    "I8": "int8",
    "U8": "int4",
}


class CompiledNetwork:
    def __init__(
        self, source: ModelSource, config: ModelConfig, parameters: ParameterReader
    ) -> None:
        """Reads no weight yet."""
        self._source, self._config, self.network = source, config, parameters.network
        self.parameters = parameters
        self._formats = matrix_formats(self.network, config.weight_format)
        self.weights = self._weights()
        self.weight_bytes = sum(weight.nbytes for weight in self.weights.values())
        self.summary = f"{config.weight_format} weights of {format_bytes(self.weight_bytes)}"

    def read(self, name: str) -> Tensor:
        """A parameter, in its own format."""
        weight = self.weights[name]
        if not (artifact := self._source.artifact):
            return weight.convert(self.parameters.read(name))
        with artifact.reading(WEIGHTS):
            tensor = artifact.tensor(name)
            is_float = weight.matrix_format or tensor.dtype == torch.float32
            if tensor.shape != weight.converted_shape or not is_float:
                raise ValueError(f"{name} is {tensor.dtype} {list(tensor.shape)}")
        return tensor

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
            artifact.check_weights()
            with artifact.reading(WEIGHTS):  # Another release may have chosen other formats.
                self._formats = {n: _STORED_FORMATS[artifact.stored[n][1]] for n in self._matrices}
            self.weights = self._weights()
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
        shapes = [self._config.compiled_settings, self._config.speculative_ngram]
        self.programs, _ = cache.fetch(
            list[Program],
            lambda: (compile_programs(), NO_BYTES),
            settings=[checkpoint.settings_read, shapes, program_key],
        )
        self._remember = partial(cache.fetch, settings=[origin, shapes], sources=sources)
        cache.tidy()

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
            weights = {name: place.view(self._slab) for name, place in self._places.items()}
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

    def _weights(self) -> dict[str, Weight]:
        return {
            name: Weight(tuple(parameter.shape), self._formats.get(name))
            for name, parameter in self.network.named_parameters()
        }

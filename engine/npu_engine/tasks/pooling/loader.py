"""Brings an encoder onto the device. It has working memory, but no pool."""

import logging
from abc import ABC, abstractmethod
from dataclasses import replace

from npu_engine.compiler.cache import CompileCache
from npu_engine.device.ops import PAGE
from npu_engine.device.program import Program
from npu_engine.device.runtime import Device, LoadedProgram
from npu_engine.errors import LoadError
from npu_engine.models.encoder import Encoder
from npu_engine.models.spec import ModelSpec
from npu_engine.tasks.caches import encoder_caches
from npu_engine.tasks.compiled import CompiledNetwork, Origin
from npu_engine.tasks.pooling.labels import LabelSet
from npu_engine.tasks.pooling.model import EncoderModel
from npu_engine.tasks.pooling.recipe import read_recipe
from npu_engine.tasks.pooling.runner import TextRunner, compile_programs, pages_needed
from npu_engine.tasks.pooling.task import BatchTask
from npu_engine.tasks.served import ServedModel

logger = logging.getLogger(__name__)


class EncoderLoader(ABC):
    def __init__(
        self, origin: Origin, spec: ModelSpec, device: Device, blocks: int, block_size: int
    ) -> None:
        self.config, self._device = origin.config, device
        with origin.checkpoint.reading("config.json"):
            self._encoder = Encoder(spec)
        self._compiled = CompiledNetwork(origin, self._encoder, device)
        self._caches = encoder_caches(self._encoder, self.config, blocks, block_size)

    def compile(self, cache: CompileCache) -> None:
        self._compiled.compile(cache, self._programs)
        self._device.ledger.reserve(sum(each.nbytes for each in self._caches.values()), "its KV")

    @abstractmethod
    def start(self) -> tuple[ServedModel, BatchTask]: ...

    @abstractmethod
    def _programs(self) -> list[Program]: ...

    def _load(self, unit: str) -> dict[str, LoadedProgram]:
        spec, name = self._encoder.spec, self.config.served_name
        logger.info(f"{name}: {self._compiled.summary}, inputs of up to {spec.context} {unit}")
        limits = {"tokens": spec.vocab_size, "positions": spec.context, "types": spec.segment_types}
        return self._compiled.load(self._caches, limits)


class PoolingLoader(EncoderLoader):
    def __init__(self, origin: Origin, device: Device) -> None:
        config, checkpoint, tokenizer = origin.config, origin.checkpoint, origin.tokenizer
        recipe = read_recipe(checkpoint)
        with checkpoint.reading("config.json"):
            spec = origin.describe(recipe.max_length or int(tokenizer.stated_length))
            heads = {} if recipe.pools else origin.family.heads
            ending = next((each for each in heads if checkpoint.architecture.endswith(each)), None)
            readout = heads[ending](origin.model_config) if ending else recipe.dense
            labels = LabelSet.of(ending, origin.model_config) if ending else None
        if spec.causal and not recipe.pools:
            raise LoadError(f"{checkpoint.name} is a decoder whose modules.json names no pooling.")
        if config.output_attentions:
            if spec.causal:
                raise LoadError(
                    f"--output-attentions is not supported for the decoder {checkpoint.name}."
                )
            layers = [replace(layer, watched_heads=range(spec.heads)) for layer in spec.layers]
            spec = replace(spec, layers=layers)
        spec = replace(spec, readout=readout, keeps_states=config.output_hidden_states)
        super().__init__(origin, spec, device, pages_needed(spec), PAGE)
        self._model = EncoderModel(config, self._encoder, tokenizer, recipe, labels)

    def _programs(self) -> list[Program]:
        return compile_programs(self._encoder, self.config)

    def start(self) -> tuple[EncoderModel, BatchTask]:
        return self._model, BatchTask(TextRunner(self._load("tokens"), self._encoder.spec))

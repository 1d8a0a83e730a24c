"""Brings an encoder onto the device. It has working memory, but no pool."""

import logging
from dataclasses import replace

from npu_engine.device.npus import PROGRAM_BYTES
from npu_engine.device.ops import PAGE
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.errors import LoadError
from npu_engine.models.encoder import Encoder
from npu_engine.models.spec import ModelSpec
from npu_engine.tasks.caches import allocate_caches, encoder_caches
from npu_engine.tasks.model_loader import Loader, Memory, Started
from npu_engine.tasks.origin import Origin
from npu_engine.tasks.planning.npu_memory import weight_memory
from npu_engine.tasks.pooling.labels import LabelSet
from npu_engine.tasks.pooling.model import EncoderModel
from npu_engine.tasks.pooling.recipe import read_recipe
from npu_engine.tasks.pooling.runner import BATCH_ROWS, TextRunner, compile_programs, pages_needed
from npu_engine.tasks.pooling.task import BatchTask

logger = logging.getLogger(__name__)


class EncoderLoader(Loader):
    network: Encoder
    buckets = 1

    def __init__(self, origin: Origin, spec: ModelSpec, blocks: int, block_size: int) -> None:
        with origin.checkpoint.reading("config.json"):
            encoder = Encoder(spec)
        super().__init__(origin, encoder)
        self._caches = encoder_caches(encoder, self.config, blocks, block_size)

    def host_memory(self, pool: int) -> Memory:
        spec = self.network.spec
        rows = self.config.prefill_chunk_size if spec.causal else max(spec.context, BATCH_ROWS)
        return {
            "weights": self.compiled.weight_bytes,
            "programs": 4 * (spec.mlp_width + 4 * spec.width) * rows,
            "working_kv": sum(each.nbytes for each in self._caches.values()),
        }

    def npu_memory(self, pool: int) -> Memory:
        return weight_memory(self.network, self.config) | {"programs": self.buckets * PROGRAM_BYTES}

    def _load(self, unit: str) -> dict[str, LoadedProgram]:
        spec, name = self.network.spec, self.config.served_name
        logger.info(f"{name}: {self.compiled.summary}, inputs of up to {spec.context} {unit}")
        limits = {"tokens": spec.vocab_size, "positions": spec.context, "types": spec.segment_types}
        return self.compiled.load(allocate_caches(self._caches), limits, None, self._estimator())


class PoolingLoader(EncoderLoader):
    def __init__(self, origin: Origin) -> None:
        config, checkpoint = origin.config, origin.checkpoint
        self._recipe = recipe = read_recipe(checkpoint)
        with checkpoint.reading("tokenizer_config.json"):
            stated = (checkpoint.settings("tokenizer_config.json") or {}).get("model_max_length")
            longest = recipe.max_length or (stated and int(stated))
        with checkpoint.reading("config.json"):
            spec = origin.describe(longest)
            heads = {} if recipe.pools else origin.family.heads
            ending = next((each for each in heads if checkpoint.architecture.endswith(each)), None)
            readout = heads[ending](origin.model_config) if ending else recipe.dense
            self._labels = LabelSet.of(ending, origin.model_config) if ending else None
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
        super().__init__(origin, spec, pages_needed(spec), PAGE)

    def start(self, pool: int) -> Started:
        tokenizer, programs = self.origin.tokenizer, self._load("tokens")
        model = EncoderModel(self.config, self.network, tokenizer, self._recipe, self._labels)
        return Started(model, BatchTask(TextRunner(programs, self.network.spec)), programs)

    def _programs(self) -> list[Program]:
        return compile_programs(self.network, self.config)

"""Brings a decoder onto the device: first its weights and programs, then its KV pool."""

import logging
import os
from dataclasses import replace

from npu_engine.compiler.cache import NO_BYTES, CompileCache
from npu_engine.compiler.weights import Weight, convert_weights
from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Buffer, as_array
from npu_engine.device.formats import WeightFormat
from npu_engine.device.ledger import format_bytes
from npu_engine.device.program import Program
from npu_engine.device.runtime import Device, LoadedProgram
from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.decoder import Decoder
from npu_engine.models.families import family_of
from npu_engine.models.precision import matrix_formats
from npu_engine.models.sources import Sources
from npu_engine.tasks.adapters.store import AdapterStore
from npu_engine.tasks.generation.kv_layout import KvLayout
from npu_engine.tasks.generation.model import TextModel
from npu_engine.tasks.generation.programs import compile_programs
from npu_engine.tasks.generation.runner import Runner
from npu_engine.tasks.generation.task import GenerationTask
from npu_engine.tasks.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


class DecoderLoader:
    """In steps, because the pools share the memory that all models' weights leave."""

    def __init__(self, config: ModelConfig, device: Device, cache: CompileCache) -> None:
        """Reads only the config, and reserves the weights' memory."""
        self.config = config
        self._device = device
        self._cache = cache
        self._checkpoint = checkpoint = Checkpoint(os.fspath(config.model))
        family = family_of(checkpoint)
        self._model_config = checkpoint.config(family.config_type)
        with checkpoint.reading("config.json"):
            own_context: int = self._model_config.max_position_embeddings
            context = min(own_context, config.max_model_len or own_context)
            self._decoder = Decoder(
                family.describe(self._model_config, context), config.enable_lora
            )
        self._sources = Sources(checkpoint, family, self._decoder)
        self.kv = KvLayout(self._decoder, config)

        weight_format: WeightFormat = config.quantization or config.float_format
        formats = matrix_formats(self._decoder, weight_format)
        self._weights = {
            name: Weight(tuple(parameter.shape), formats.get(name))
            for name, parameter in self._decoder.named_parameters()
        }
        weight_bytes = sum(weight.nbytes for weight in self._weights.values())
        device.ledger.reserve(weight_bytes, "its weights")
        self._summary = f"{weight_format} weights of {format_bytes(weight_bytes)}"

    def compile(self) -> None:
        checkpoint, config, device = self._checkpoint, self.config, self._device
        sources = checkpoint.fingerprint()
        self._tokenizer = Tokenizer(checkpoint, self._model_config)
        self._places, self._slab = self._cache.fetch(
            dict[str, Buffer],
            lambda: convert_weights(self._weights, self._sources.read, device.executor),
            settings=["weights", checkpoint.folder, device.executor.name, self._weights],
            sources=sources,
        )
        shapes = replace(config, model="", name=None, quantization=None, num_kv_blocks=None)
        self._programs, _ = self._cache.fetch(
            list[Program],
            lambda: (compile_programs(self._decoder, config, self.kv.table_widths), NO_BYTES),
            settings=["programs", checkpoint.raw_config, shapes],
        )
        device.ledger.reserve(sum(p.arena_bytes for p in self._programs), "its programs")
        self._adapters = AdapterStore(self._sources, config, device) if config.enable_lora else None

    def start(self, pool: int) -> tuple[TextModel, GenerationTask]:
        config, spec, kv = self.config, self._decoder.spec, self.kv
        self._device.ledger.reserve(kv.nbytes(pool), f"a KV pool of {pool} blocks")
        shared = {
            **{name: place.view(self._slab) for name, place in self._places.items()},
            **{name: as_array(b) for name, b in self._decoder.named_buffers() if not b.is_meta},
            **kv.allocate(pool),
            **(self._adapters.arrays if self._adapters else {}),
        }
        limits = {
            "tokens": spec.vocab_size,
            "positions": spec.context,
            "adapters": config.max_loras + 1,
            **kv.blocks(pool),
        }
        programs = {
            program.name: LoadedProgram(program, self._device.executor, shared, limits)
            for program in self._programs
        }
        runner = Runner(programs, kv.table_widths, self._adapters)

        name, context = config.served_name, kv.context(pool)
        limited = " (all that the KV pool holds)" if context < spec.context else ""
        logger.info(
            f"{name}: {self._summary}, a context of {context} tokens{limited}, {pool} KV blocks "
            f"of {config.block_size} tokens (up to {format_bytes(kv.nbytes(pool))})"
        )
        model = TextModel(
            name, self._tokenizer, spec.vocab_size, context, self._end_tokens(), self._adapters
        )
        return model, GenerationTask(runner, config, kv.cache_groups(pool))

    def _end_tokens(self) -> set[int]:
        checkpoint = self._checkpoint
        path = checkpoint.folder / "generation_config.json"
        stated = checkpoint.read_json(path) if path.exists() else checkpoint.raw_config
        with checkpoint.reading(path.name):
            ids = stated.get("eos_token_id")
            ends = [*(ids if isinstance(ids, list) else [ids]), self._tokenizer.end_token]
            return {int(token) for token in ends if token is not None}

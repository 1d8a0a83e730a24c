"""Brings a decoder onto the device: first its weights and programs, then its KV pool."""

import logging
import os
from dataclasses import replace

import torch

from npu_engine.compiler.cache import NO_BYTES, CompileCache
from npu_engine.compiler.weights import Weight, convert_weights
from npu_engine.config import ModelConfig
from npu_engine.device import ops
from npu_engine.device.arrays import Array, Buffer, allocate, as_array, dtype_name
from npu_engine.device.formats import WeightFormat
from npu_engine.device.ledger import format_bytes
from npu_engine.device.program import Program
from npu_engine.device.runtime import Device, LoadedProgram
from npu_engine.errors import LoadError
from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.decoder import Decoder
from npu_engine.models.families import family_of
from npu_engine.models.precision import matrix_formats
from npu_engine.tasks.generation.model import TextModel
from npu_engine.tasks.generation.programs import compile_programs, table_width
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
        self._family = family_of(checkpoint)
        with checkpoint.reading("config.json"):
            own_context: int = checkpoint.config.max_position_embeddings
            self._context = min(own_context, config.max_model_len or own_context)
            self._decoder = Decoder(self._family.describe(checkpoint.config, self._context))
        weight_format: WeightFormat = config.quantization or config.float_format
        formats = matrix_formats(self._decoder, weight_format)
        self._weights = {
            name: Weight(tuple(parameter.shape), formats.get(name))
            for name, parameter in self._decoder.named_parameters()
        }
        weight_bytes = sum(weight.nbytes for weight in self._weights.values())
        device.ledger.reserve(weight_bytes, "its weights")
        self._summary = f"{weight_format} weights of {format_bytes(weight_bytes)}"

    @property
    def block_bytes(self) -> int:
        return self._decoder.spec.layers * self._cache_buffer(1).nbytes

    @property
    def blocks_per_context(self) -> int:
        return table_width(self.config, self._context)

    def compile(self) -> None:
        checkpoint, config = self._checkpoint, self.config
        sources = checkpoint.fingerprint()
        self._tokenizer = Tokenizer(checkpoint)
        executor = self._device.executor
        self._places, self._slab = self._cache.fetch(
            dict[str, Buffer],
            lambda: convert_weights(self._weights, self._read_weight, executor),
            settings=["weights", checkpoint.folder, executor.name, self._weights],
            sources=sources,
        )
        shapes = replace(config, model="", name=None, quantization=None, num_kv_blocks=None)
        self._programs, _ = self._cache.fetch(
            list[Program],
            lambda: (compile_programs(self._decoder, config, self._context), NO_BYTES),
            settings=["programs", checkpoint.raw_config, shapes],
        )
        self._device.ledger.reserve(sum(p.arena_bytes for p in self._programs), "its programs")

    def start(self, blocks: int) -> tuple[TextModel, GenerationTask]:
        config, spec = self.config, self._decoder.spec
        shared = {name: place.view(self._slab) for name, place in self._places.items()}
        shared |= self._state(blocks)
        limits = {"tokens": spec.vocab_size, "positions": self._context, "block_table": blocks}
        programs = {
            program.name: LoadedProgram(program, self._device.executor, shared, limits)
            for program in self._programs
        }
        task = GenerationTask(Runner(programs, self.blocks_per_context), config, blocks)

        context = min(self._context, blocks * config.block_size)
        logger.info(
            "%s: %s, a context of %d tokens%s, %d KV blocks of %d tokens (up to %s)",
            *(config.served_name, self._summary, context),
            " (all that the KV pool holds)" if context < self._context else "",
            *(blocks, config.block_size, format_bytes(blocks * self.block_bytes)),
        )
        ends = self._end_tokens()
        return TextModel(config.served_name, self._tokenizer, spec.vocab_size, context, ends), task

    def _read_weight(self, name: str) -> torch.Tensor:
        tensor, shape = self._family.read(self._checkpoint, name), self._weights[name].shape
        if tensor.shape != shape or not tensor.is_floating_point():
            raise LoadError(
                f"In {self._checkpoint.name}, the weight for {name} is {tensor.dtype} "
                f"{list(tensor.shape)}, but config.json implies floats of {list(shape)}; "
                "check that the two belong together."
            )
        return tensor

    def _cache_buffer(self, blocks: int) -> Buffer:
        spec = self._decoder.spec
        shape = ops.cache_shape(blocks, spec.kv_heads, self.config.block_size, spec.head_dim)
        return Buffer(shape, dtype_name(getattr(torch, self.config.float_format)))

    def _state(self, blocks: int) -> dict[str, Array]:
        """The decoder's buffers: constants that come from the config, and each layer's cache."""
        self._device.ledger.reserve(blocks * self.block_bytes, f"a KV pool of {blocks} blocks")
        cache = self._cache_buffer(blocks)
        # With huge pages, all layers would fault one in on the same step, and stall it.
        return {
            name: cache.view(allocate(cache.nbytes, huge_pages=False))
            if buffer.is_meta
            else as_array(buffer)
            for name, buffer in self._decoder.named_buffers()
        }

    def _end_tokens(self) -> set[int]:
        checkpoint = self._checkpoint
        path = checkpoint.folder / "generation_config.json"
        stated = checkpoint.read_json(path) if path.exists() else checkpoint.raw_config
        with checkpoint.reading(path.name):
            ids = stated.get("eos_token_id")
            ends = [*(ids if isinstance(ids, list) else [ids]), self._tokenizer.end_token]
            return {int(token) for token in ends if token is not None}

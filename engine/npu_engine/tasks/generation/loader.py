"""Brings a decoder onto the device: first its weights and programs, then its KV pool."""

import logging
from typing import Any

from npu_engine.compiler.cache import CompileCache
from npu_engine.device.ledger import format_bytes
from npu_engine.device.runtime import Device
from npu_engine.models.decoder import Decoder
from npu_engine.models.spec import ModelSpec
from npu_engine.tasks.adapters.store import AdapterStore
from npu_engine.tasks.compiled import CompiledNetwork, Origin
from npu_engine.tasks.generation.kv_layout import KvLayout
from npu_engine.tasks.generation.model import TextModel
from npu_engine.tasks.generation.programs import compile_programs
from npu_engine.tasks.generation.runner import Runner
from npu_engine.tasks.generation.seq2seq import Seq2SeqModel
from npu_engine.tasks.generation.task import GenerationTask
from npu_engine.tasks.served import ServedModel

logger = logging.getLogger(__name__)


class DecoderLoader:
    """In steps, because the pools share the memory that all models' weights leave."""

    def __init__(self, origin: Origin, spec: ModelSpec, device: Device) -> None:
        self.config = origin.config
        self._origin, self._device = origin, device
        self._takes_adapters = self.config.enable_lora and spec.encoder is None
        with origin.checkpoint.reading("config.json"):
            self._decoder = Decoder(spec, self._takes_adapters)
        self.kv = KvLayout(self._decoder, self.config)
        self._compiled = CompiledNetwork(origin, self._decoder, device)

    def compile(self, cache: CompileCache) -> None:
        self._tokenizer = self._origin.tokenizer
        self._compiled.compile(
            cache, lambda: compile_programs(self._decoder, self.config, self.kv.table_widths)
        )
        self._adapters = None
        if self._takes_adapters:
            self._adapters = AdapterStore(self._compiled.sources, self.config, self._device)

    def start(self, pool: int) -> tuple[ServedModel, GenerationTask]:
        config, spec, kv = self.config, self._decoder.spec, self.kv
        self._device.ledger.reserve(kv.nbytes(pool), f"a KV pool of {pool} blocks")
        limits = {"tokens": spec.vocab_size, "adapters": config.max_loras + 1, **kv.blocks(pool)}
        limits["positions"] = max(spec.context, (spec.encoder or spec).context)
        slots = self._adapters.arrays if self._adapters else None
        programs = self._compiled.load(kv.buffers(pool), limits, slots)
        runner = Runner(programs, kv.table_widths, self._adapters)

        context = kv.context(pool)
        limited = " (all that the KV pool holds)" if context < spec.context else ""
        logger.info(
            f"{config.served_name}: {self._compiled.summary}, a context of {context} tokens"
            f"{limited}, {pool} KV blocks of {config.block_size} tokens "
            f"(up to {format_bytes(kv.nbytes(pool))})"
        )
        adapter_slots = config.max_loras if self._adapters else 0
        task = GenerationTask(runner, config, kv.cache_groups(pool), adapter_slots)
        with self._origin.checkpoint.reading("generation_config.json"):
            return self._model(context), task

    def _model(self, context: int) -> ServedModel:
        name, spec, checkpoint = (
            self.config.served_name,
            self._decoder.spec,
            self._origin.checkpoint,
        )
        stated: dict[str, Any] = (
            checkpoint.settings("generation_config.json") or checkpoint.raw_config
        )
        ids = stated.get("eos_token_id")
        ends = [*(ids if isinstance(ids, list) else [ids]), self._tokenizer.end_token]
        end_tokens = {int(token) for token in ends if token is not None}
        if spec.encoder is None:
            return TextModel(
                name, self._tokenizer, spec.vocab_size, context, end_tokens, self._adapters
            )
        stated = checkpoint.raw_config | stated
        if (stated.get("num_beams") or 1) > 1:
            logger.warning("%s asks for beam search, and is decoded without it.", name)
        if unheeded := [k for k in ("min_length", "no_repeat_ngram_size") if stated.get(k)]:
            logger.warning("%s is decoded without its %s.", name, " and ".join(unheeded))
        start = stated.get("decoder_start_token_id", self._origin.model_config.pad_token_id)
        forced = stated.get("forced_bos_token_id")
        opening = [start] if forced is None else [start, forced]
        return Seq2SeqModel(name, self._tokenizer, spec, context, end_tokens, opening)

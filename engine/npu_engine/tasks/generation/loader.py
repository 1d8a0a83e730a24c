"""Brings a decoder onto the device: first its weights and programs, then its KV pool."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from npu_engine.compiler.cache import CompileCache
from npu_engine.device.arrays import Array
from npu_engine.device.executors import Executor
from npu_engine.device.ledger import format_bytes
from npu_engine.device.npus import PROGRAM_BYTES
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.decoder import Decoder
from npu_engine.models.spec import ModelSpec
from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.scheduling.slots import Slots
from npu_engine.tasks.adapters.store import AdapterStore, slot_buffers
from npu_engine.tasks.caches import allocate_caches
from npu_engine.tasks.generation.kv_layout import KvLayout
from npu_engine.tasks.generation.model import TextModel
from npu_engine.tasks.generation.npu_kv_layout import NpuKvLayout
from npu_engine.tasks.generation.programs import HEAD_ROWS, compile_programs, decode_buckets
from npu_engine.tasks.generation.runner import Runner
from npu_engine.tasks.generation.seq2seq import Seq2SeqModel
from npu_engine.tasks.generation.task import GenerationTask
from npu_engine.tasks.job import Task
from npu_engine.tasks.model_loader import Loader, Memory, Started
from npu_engine.tasks.origin import Origin
from npu_engine.tasks.planning.npu_memory import adapter_memory, weight_memory
from npu_engine.tasks.served import ServedModel

logger = logging.getLogger(__name__)


class DecoderLoader(Loader):
    network: Decoder

    def __init__(self, origin: Origin, spec: ModelSpec) -> None:
        with origin.checkpoint.reading("config.json"):
            decoder = self._decoder(origin, spec)
        super().__init__(origin, decoder)
        self.kv = (KvLayout if self.config.on_host else NpuKvLayout)(decoder, self.config)

    def host_memory(self, pool: int) -> Memory:
        config, spec = self.config, self.network.spec
        slots = slot_buffers(self.network, config) if self.network.takes_adapters else {}
        # A row's logits and bias, and a few of its activations.
        scored = 8 * spec.vocab_size * (HEAD_ROWS + sum(decode_buckets(config)))
        prefilled = 4 * (spec.mlp_width + 4 * spec.width) * config.prefill_chunk_size
        return {
            "weights": self.compiled.weight_bytes,
            "adapter_slots": sum(each.nbytes for each in slots.values()),
            "programs": scored + prefilled,
            "kv_blocks": self.kv.nbytes(pool),
        }

    def npu_memory(self, pool: int) -> Memory:
        config, decoder = self.config, self.network
        assert isinstance(self.kv, NpuKvLayout)
        programs = 1 + len(decode_buckets(config)) + (decoder.encoder is not None)
        return {
            **weight_memory(decoder, config),
            "adapter_slots": adapter_memory(decoder, config) if decoder.takes_adapters else 0,
            "programs": programs * PROGRAM_BYTES,
            **self.kv.device_memory(pool),
        }

    def prepare(self) -> None:
        self._tokenizer = self.origin.tokenizer

    def compile(self, executor: Executor, cache: CompileCache) -> None:
        super().compile(executor, cache)
        self._adapters = None
        if self.network.takes_adapters:
            self._adapters = AdapterStore(self.compiled, self.config, executor)

    def start(self, pool: int) -> Started:
        config, spec, kv = self.config, self.network.spec, self.kv
        limits = {"tokens": spec.vocab_size, "adapters": config.max_loras + 1}
        limits["positions"] = max(spec.context, (spec.encoder or spec).context)
        caches, rules = allocate_caches(kv.buffers(pool)), kv.call_rules(pool)
        state = caches | (self._adapters.arrays if self._adapters else {})
        programs = self.compiled.load(
            state, limits | kv.stored_blocks(pool), rules, self._estimator()
        )
        scratch = rules.scratch_blocks if rules else {}

        context = kv.context(pool)
        limited = " (all that the KV pool holds)" if context < spec.context else ""
        device = "" if config.on_host else f" on {config.tensor_parallel_size} {config.npu}"
        logger.info(
            f"{config.served_name}{device}: {self.compiled.summary}, a context of {context} tokens"
            f"{limited}, {pool} KV blocks of {config.block_size} tokens "
            f"(up to {format_bytes(kv.nbytes(pool))})"
        )
        groups = kv.cache_groups(pool, partial(_copy_block, list(caches.values())))
        task = self._task(programs, groups, scratch)
        with self.origin.checkpoint.reading("generation_config.json"):
            return Started(self._model(context), task, programs)

    def _decoder(self, origin: Origin, spec: ModelSpec) -> Decoder:
        return Decoder(spec, origin.config.enable_lora and spec.encoder is None)

    def _task(
        self,
        programs: Mapping[str, LoadedProgram],
        groups: list[PagedCache | Slots],
        scratch: Mapping[str, int],
    ) -> Task:
        runner = self._runner(programs, self.kv.table_widths, self._adapters, scratch)
        slots = self.config.max_loras if self._adapters else 0
        return GenerationTask(runner, self.config, groups, slots)

    def _runner(self, programs: Mapping[str, LoadedProgram], *others: Any) -> Runner:
        return Runner(programs, *others)

    def _text_model(self, *text: Any) -> TextModel:
        return TextModel(*text)

    def _programs(self) -> list[Program]:
        return compile_programs(self.network, self.config, self.kv.table_widths)

    def _model(self, context: int) -> ServedModel:
        name, spec, checkpoint = self.config.served_name, self.network.spec, self.origin.checkpoint
        stated: dict[str, Any] = (
            checkpoint.settings("generation_config.json") or checkpoint.raw_config
        )
        ids = stated.get("eos_token_id")
        ends = [*(ids if isinstance(ids, list) else [ids]), self._tokenizer.end_token]
        end_tokens = {int(token) for token in ends if token is not None}
        if spec.encoder is None:
            text = (name, self._tokenizer, spec.vocab_size, context, end_tokens, self._adapters)
            return self._text_model(*text, self.config.allow_control_tokens)
        stated = checkpoint.raw_config | stated
        if (stated.get("num_beams") or 1) > 1:
            logger.warning("%s asks for beam search, and is decoded without it.", name)
        if unheeded := [k for k in ("min_length", "no_repeat_ngram_size") if stated.get(k)]:
            logger.warning("%s is decoded without its %s.", name, " and ".join(unheeded))
        start = stated.get("decoder_start_token_id", self.origin.model_config.pad_token_id)
        forced = stated.get("forced_bos_token_id")
        opening = [start] if forced is None else [start, forced]
        return Seq2SeqModel(name, self._tokenizer, spec, context, end_tokens, opening)


def _copy_block(caches: list[Array], source: int, target: int, tokens: int) -> None:
    """Whole pages, which lie in order of position for either executor."""
    for cache in caches:
        cache[target, :, :, :tokens] = cache[source, :, :, :tokens]

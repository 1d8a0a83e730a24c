"""The parts of a `Build` that all decoders share, and those that all encoders do."""

from collections.abc import Callable, Mapping

from npu_engine.compiler.trace import Input, TracedModule
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.loading.build import Build, DeviceState
from npu_engine.loading.source import ModelSource
from npu_engine.models.decoder import Decoder
from npu_engine.models.encoder import Encoder
from npu_engine.npu.buckets import HEAD_ROWS, decode_buckets
from npu_engine.npu.caches import encoder_caches
from npu_engine.npu.kv_layout import KvLayout
from npu_engine.npu.npu_kv_layout import NpuKvLayout
from npu_engine.npu.rules import apply_device_rules
from npu_engine.pipelines.decoding import programs as decoding
from npu_engine.pipelines.decoding.cross_encoder import CrossEncoder
from npu_engine.pipelines.decoding.drafters import NgramDrafter
from npu_engine.pipelines.decoding.image_encoder import ImageEncoder
from npu_engine.pipelines.decoding.runner import InputWriter, Runner, write_tokens
from npu_engine.pipelines.decoding.sampler import HeadIO, Sampler
from npu_engine.pipelines.decoding.stored_prefixes import StoredPrefixes
from npu_engine.pipelines.decoding.worker import DecodeWorker, EncoderStage
from npu_engine.pipelines.encode.runner import BATCH_ROWS
from npu_engine.pipelines.served import ServedModel
from npu_engine.runtime.batching import BatchRunner, BatchWorker
from npu_engine.scheduling.beam_limits import BeamLimits
from npu_engine.scheduling.cache_groups import CacheGroup, PagedCache
from npu_engine.scheduling.windows import StateCache

Programs = Mapping[str, LoadedProgram]
ModelFactory = Callable[[Build, DeviceState], ServedModel]


def decoder_build(
    source: ModelSource,
    decoder: Decoder,
    create_model: ModelFactory,
    *,
    inputs: Mapping[str, Input] = decoding.TOKENS,
    encoder_inputs: Mapping[str, Input] | None = None,
    trace_head: Callable[[Decoder], TracedModule] = decoding.trace_sampling_head,
    decodes: bool = True,
) -> Build:
    """By default it takes tokens, has no encoder, and samples one token after another."""
    if not source.pipeline.startswith("generate"):
        source = source.changed(enable_prompt_embeds=False)
    spec, config = decoder.spec, apply_device_rules(source.config, decoder)
    kv = (KvLayout if config.on_host else NpuKvLayout)(decoder, config)
    buckets = decode_buckets(config) if decodes else []

    def compile_programs() -> list[Program]:
        own = decoding.compile_decoder(
            decoder, config, kv.table_widths, inputs, trace_head(decoder), buckets
        )
        if encoder_inputs:
            own.append(decoding.compile_cross_encoder(decoder, encoder_inputs))
        return own

    logits_and_biases = 8 * spec.head.outputs * (HEAD_ROWS + sum(buckets))
    return Build(
        source=source,
        config=config,
        network=decoder,
        context=spec.context,
        kv=kv,
        compile_programs=compile_programs,
        program_key=lambda: config.enable_prompt_embeds,
        num_programs=1
        + len(buckets)
        + kv.has_encoder
        + decoding.has_image_prefill(decoder, config),
        activation_bytes=logits_and_biases + spec.row_bytes * config.prefill_chunk_size,
        id_limits={
            "tokens": spec.head.outputs,
            "adapters": config.max_loras + 1,
            "positions": max(spec.context, (spec.encoder or spec).context),
        },
        create_model=create_model,
        create_worker=image_worker if config.enable_prompt_embeds else decode_worker,
    )


def beam_limits(build: Build, state: DeviceState) -> BeamLimits:
    assert build.kv is not None
    return build.kv.beam_limits(state.num_blocks)


def image_worker(
    build: Build, state: DeviceState, programs: Programs, head: HeadIO | None = None
) -> DecodeWorker:
    """For a decoder whose prompts may hold vectors in place of some tokens."""
    assert isinstance(build.network, Decoder)
    spec = build.network.spec
    rope = spec.layers[0].mixer.rope if spec.rope_axes else None
    images = ImageEncoder(programs, rope, spec.rope_axes)
    return decode_worker(build, state, programs, images.write_inputs, head, images.work_for)


def decode_worker(
    build: Build,
    state: DeviceState,
    programs: Programs,
    write_inputs: InputWriter = write_tokens,
    head: HeadIO | None = None,
    stage: EncoderStage | None = None,
) -> DecodeWorker:
    kv, config = build.kv, build.config
    assert kv is not None
    runner, groups = decode_runner(build, state, programs, write_inputs, head)
    if state.block_files:
        paged = [group for group in groups if isinstance(group, PagedCache)]
        arrays = {group: kv.arrays_of(group.name, state.caches) for group in paged}
        groups.append(StoredPrefixes(state.block_files, arrays))
    drafters = [NgramDrafter() if config.speculative_ngram else None, state.draft_model]
    return DecodeWorker(
        runner,
        CrossEncoder(programs["encode"]).work_for if kv.has_encoder else stage,
        config,
        groups,
        adapter_slots=config.max_loras if state.adapters else 0,
        drafters=[each for each in drafters if each],
    )


def decode_runner(
    build: Build,
    state: DeviceState,
    programs: Programs,
    write_inputs: InputWriter = write_tokens,
    head: HeadIO | None = None,
) -> tuple[Runner, list[CacheGroup]]:
    """With the groups of blocks that its sequences must be given."""
    kv = build.kv
    assert kv is not None
    scratch = rules.scratch_blocks if (rules := kv.call_rules(state.num_blocks)) else {}
    groups = kv.cache_groups(state.num_blocks, state.caches)
    states = next((each for each in groups if isinstance(each, StateCache)), None)
    return Runner(
        programs, write_inputs, head or Sampler(), state.adapters, scratch, states
    ), groups


def encoder_build(
    source: ModelSource,
    encoder: Encoder,
    create_model: ModelFactory,
    create_runner: Callable[[Programs], BatchRunner],
    compile_programs: Callable[[], list[Program]],
    *,
    blocks: int,
    block_size: int,
    unit: str,
    num_programs: int = 1,
    id_limits: Mapping[str, int] | None = None,
) -> Build:
    """Its working cache has that many `blocks`. `unit` is what its positions stand for."""
    spec, config = encoder.spec, apply_device_rules(source.config, encoder)
    rows = config.prefill_chunk_size if spec.causal else max(spec.context, BATCH_ROWS)
    return Build(
        source=source,
        config=config,
        network=encoder,
        context=spec.context,
        inputs_summary=f"inputs of up to {spec.context} {unit}",
        working_caches=encoder_caches(encoder, config, blocks, block_size),
        compile_programs=compile_programs,
        num_programs=num_programs,
        activation_bytes=spec.row_bytes * rows,
        id_limits={"positions": spec.context, **(id_limits or {})},
        create_model=create_model,
        create_worker=lambda _, __, programs: BatchWorker(create_runner(programs)),
    )

"""Decoders that give hidden states, behind a tower or an encoder. They only prefill."""

from dataclasses import replace
from functools import partial

from npu_engine.compiler.trace import TracedModule
from npu_engine.loading.build import Build, DeviceState
from npu_engine.loading.builders.common import decode_worker, decoder_build, image_worker
from npu_engine.loading.builders.generate import build_vision, image_prompts
from npu_engine.loading.source import ModelSource
from npu_engine.models.decoder import Decoder, StatesHead
from npu_engine.models.spec import DecoderSpec
from npu_engine.models.towers.vision import Vision
from npu_engine.pipelines.decoding.programs import TOKENS
from npu_engine.pipelines.decoding.sampler import HeadIO
from npu_engine.pipelines.encode.states import (
    VECTORS,
    ImageStatesModel,
    PageRetriever,
    Seq2SeqStatesModel,
)
from npu_engine.pipelines.tracing import vectors


def build_states(source: ModelSource) -> Build:
    if source.family.vision:
        return build_vision(source, _decoder, build_behind_tower)

    def create_model(build: Build, state: DeviceState) -> Seq2SeqStatesModel:
        start = source.model_config.decoder_start_token_id
        return Seq2SeqStatesModel(
            build.config, source.tokenizer, decoder.spec, state.context, start
        )

    decoder = _decoder(source)
    build = decoder_build(
        _for_states(source),
        decoder,
        create_model,
        encoder_inputs=TOKENS,
        trace_head=_trace_head,
        decodes=False,
    )
    return replace(build, create_worker=partial(decode_worker, head=HeadIO()))


def build_behind_tower(source: ModelSource, decoder: Decoder, vision: Vision) -> Build:
    def create_model(build: Build, state: DeviceState) -> ImageStatesModel:
        kind = PageRetriever if is_retriever(source) else ImageStatesModel
        images = image_prompts(build, vision)
        return kind(build.config, source.tokenizer, decoder.spec, state.context, images)

    source = _for_states(source)
    build = decoder_build(source, decoder, create_model, trace_head=_trace_head, decodes=False)
    return replace(build, create_worker=partial(image_worker, head=HeadIO()))


def is_retriever(source: ModelSource) -> bool:
    return source.checkpoint.architecture.endswith("ForRetrieval")


def _for_states(source: ModelSource) -> ModelSource:
    """Every token's state is wanted, and the prefix cache holds none."""
    return source.changed(enable_prefix_caching=False, enable_lora=False, speculative_ngram=False)


def _decoder(source: ModelSource, _: Vision | None = None) -> Decoder:
    spec = source.describe(DecoderSpec)
    head = StatesHead(
        spec.width, source.model_config.embedding_dim if is_retriever(source) else None
    )
    return Decoder(replace(spec, head=replace(spec.head, tied=False)), head=head)


def _trace_head(decoder: Decoder) -> TracedModule:
    return TracedModule(decoder, "head", {"hidden": vectors(decoder.spec.width)}, [VECTORS])

"""Speech models: Whisper, a decoder behind an encoder, and Wav2Vec2, an encoder alone."""

from dataclasses import replace
from functools import cache, partial

import torch

from npu_engine.compiler.trace import Input, TracedModule
from npu_engine.errors import LoadError
from npu_engine.loading.build import Build, DeviceState
from npu_engine.loading.builders.common import beam_limits, decoder_build, encoder_build
from npu_engine.loading.source import ModelSource
from npu_engine.media.audio import SAMPLE_RATE
from npu_engine.models.decoder import Decoder, SamplingHead
from npu_engine.models.encoder import Encoder
from npu_engine.models.spec import DecoderSpec, LayerSpec, StackSpec, WaveformEmbedSpec
from npu_engine.pipelines.decoding.programs import trace_sampling_head
from npu_engine.pipelines.transcribe import waveform_runner
from npu_engine.pipelines.transcribe.ctc import Alphabet, CtcModel
from npu_engine.pipelines.transcribe.vocabulary import WhisperVocabulary
from npu_engine.pipelines.transcribe.whisper import WhisperModel

_LEAST_CONTEXT = 64


def build_whisper(source: ModelSource) -> Build:
    config, reading = (
        source.model_config,
        partial(source.checkpoint.reading, "generation_config.json"),
    )
    settings = source.checkpoint.settings("generation_config.json") or {}
    with reading():
        # Distilled checkpoints may list heads of the layers that they lost.
        aligning = {(layer, head) for layer, head in settings.get("alignment_heads") or ()}

    def with_alignment(index: int, layer: LayerSpec) -> LayerSpec:
        heads = [head for head in range(layer.mixer.heads) if (index, head) in aligning]
        return replace(layer, cross=replace(layer.mixer, output_heads=heads))

    spec = source.describe(DecoderSpec).with_layers(with_alignment)
    head, frames = SamplingHead(spec), config.max_source_positions

    @cache
    def vocabulary() -> WhisperVocabulary:
        with reading():
            return WhisperVocabulary(source.tokenizer, config.vocab_size, settings)

    def trace_head(decoder: Decoder) -> TracedModule:
        head.first_timestamp = vocabulary().first_timestamp
        return trace_sampling_head(decoder)

    def create_model(build: Build, state: DeviceState) -> WhisperModel:
        if state.context < _LEAST_CONTEXT:
            raise LoadError(f"Whisper needs a --max-model-len of at least {_LEAST_CONTEXT}.")
        name, full_context = build.config.served_name, config.max_target_positions
        limits = beam_limits(build, state)
        return WhisperModel(name, spec, state.context, full_context, vocabulary(), limits)

    audio = {
        "spectrogram": Input((1, config.num_mel_bins, 2 * frames), torch.float32),
        "positions": Input((1, frames), torch.int32),
    }
    decoder = Decoder(spec, head=head)
    build = decoder_build(
        source, decoder, create_model, encoder_inputs=audio, trace_head=trace_head
    )
    return replace(build, program_key=lambda: vocabulary().first_timestamp)


def build_ctc(source: ModelSource) -> Build:
    spec, checkpoint = source.describe(StackSpec), source.checkpoint
    waveform = spec.embed
    assert isinstance(waveform, WaveformEmbedSpec)
    with checkpoint.reading("preprocessor_config.json"):
        nested = (checkpoint.settings("processor_config.json") or {}).get("feature_extractor", {})
        features = checkpoint.settings("preprocessor_config.json") or nested
        if features.get("sampling_rate", SAMPLE_RATE) != SAMPLE_RATE:
            raise ValueError(f"its sampling_rate is not {SAMPLE_RATE}")

    def create_model(build: Build, _: DeviceState) -> CtcModel:
        alphabet, normalizes = Alphabet.of(checkpoint), features.get("do_normalize", True)
        return CtcModel(build.config.served_name, spec.context, waveform, alphabet, normalizes)

    encoder = Encoder(spec, source.family.heads["ForCTC"](source.model_config))
    return encoder_build(
        source,
        encoder,
        create_model,
        partial(waveform_runner.WaveformRunner, waveform=waveform),
        partial(waveform_runner.compile_programs, encoder, waveform),
        blocks=1,
        block_size=spec.context,
        unit="frames",
        num_programs=waveform_runner.BUCKETS,
    )

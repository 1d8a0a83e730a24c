"""Models that write text: a decoder alone, behind a vision tower, or behind a text encoder."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PIL import Image

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import round_up
from npu_engine.device.program import Program
from npu_engine.errors import LoadError
from npu_engine.loading.build import Build, DeviceState, Part
from npu_engine.loading.builders.common import beam_limits, decoder_build, image_worker
from npu_engine.loading.source import ModelSource
from npu_engine.models.decoder import Decoder
from npu_engine.models.layers import Embedding
from npu_engine.models.spec import DecoderSpec
from npu_engine.models.towers.tower import Tower
from npu_engine.models.towers.vision import Vision
from npu_engine.npu.profiles import NPUS
from npu_engine.pipelines.decoding.image_prompts import ImagePrompts
from npu_engine.pipelines.decoding.programs import TOKENS
from npu_engine.pipelines.generate.model import TextModel
from npu_engine.pipelines.generate.recommended import recommended_sampling, recommended_search
from npu_engine.pipelines.generate.seq2seq import Seq2SeqModel
from npu_engine.pipelines.generate.vision_model import VisionModel
from npu_engine.pipelines.towers import compile_pass
from npu_engine.text.chat.template_file import with_template_file

logger = logging.getLogger(__name__)

_LIVE_STATES = 12  # About what a tower's layer holds at once, in hidden states.
_PROMPT_ALLOWANCE = 256  # For the text beside an image, where the two must share a chunk.
# Of an encoder-decoder's generation_config.json. The first are with the values that ask for none.
_SEARCH_KEYS = {"num_beams": (None, 1), "min_length": (None, 0), "no_repeat_ngram_size": (None, 0)}
_UNSUPPORTED_KEYS = (
    *("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias"),
    *("encoder_no_repeat_ngram_size", "diversity_penalty", "renormalize_logits"),
)


def build_text(source: ModelSource) -> Build:
    decoder = Decoder(source.describe(DecoderSpec), source.config.enable_lora)
    return decoder_build(source, decoder, text_model)


def text_model(build: Build, state: DeviceState) -> TextModel:
    return TextModel(*_text_arguments(build, state))


def build_seq2seq(source: ModelSource) -> Build:
    return decoder_build(
        source, Decoder(source.describe(DecoderSpec)), _seq2seq_model, encoder_inputs=TOKENS
    )


def _described_decoder(source: ModelSource, _: Vision) -> Decoder:
    return Decoder(source.describe(DecoderSpec), source.config.enable_lora)


def build_vision(
    source: ModelSource,
    create_decoder: Callable[[ModelSource, Vision], Decoder] = _described_decoder,
    build_decoder: Callable[[ModelSource, Decoder, Vision], Build] | None = None,
) -> Build:
    """By default, its decoder writes text."""
    assert source.family.vision is not None
    vision, config = source.family.vision(source.model_config), source.config
    source = source.changed(prefill_chunk_size=_chunk_size(config, vision))
    decoder = create_decoder(source, vision)
    passes, buckets = {"image": vision.encode}, vision.programs()
    decoder.tower = Tower(source.meta_model(), passes, config.float_dtype, vision.language_modules)
    text = (build_decoder or _writing_build)(source, decoder, vision)

    def compile_programs() -> list[Program]:
        with source.checkpoint.reading("the vision tower"):
            towers = [compile_pass(decoder, "image", *bucket) for bucket in buckets.items()]
        return [*text.compile_programs(), *towers]

    return replace(
        text,
        compile_programs=compile_programs,
        num_programs=text.num_programs + len(buckets),
        parts={"image": Part(len(buckets))},
        activation_bytes=text.activation_bytes + 4 * _LIVE_STATES * vision.activations,
    )


def _writing_build(source: ModelSource, decoder: Decoder, vision: Vision) -> Build:
    def create_model(build: Build, state: DeviceState) -> VisionModel:
        return VisionModel(*_text_arguments(build, state), images=image_prompts(build, vision))

    return replace(decoder_build(source, decoder, create_model), create_worker=image_worker)


def _embeds_width(build: Build) -> int | None:
    if not build.config.enable_prompt_embeds:
        return None
    decoder = build.network
    assert isinstance(decoder, Decoder)
    tables = [each for each in decoder.modules() if isinstance(each, Embedding)]
    if len(tables) > 1 or decoder.spec.tokens.narrow_width or decoder.spec.tokens.has_norm:
        raise LoadError(
            f"--enable-prompt-embeds is not supported for {build.config.served_name}, whose "
            "embeddings are more than one table's rows."
        )
    return decoder.spec.width


def _text_arguments(build: Build, state: DeviceState) -> tuple[Any, ...]:
    config, source = build.config, build.source
    tokenizer = source.tokenizer
    if config.chat_template is not None:
        tokenizer = with_template_file(tokenizer, config.chat_template)
    return (
        config.served_name,
        tokenizer,
        build.id_limits["tokens"],
        state.context,
        _end_tokens(source),
        state.adapters,
        config.allow_control_tokens,
        _recommended_sampling(build),
        _embeds_width(build),
        beam_limits(build, state),
    )


def _generation_config(source: ModelSource) -> dict[str, Any]:
    stated: dict[str, Any] | None = source.checkpoint.settings("generation_config.json")
    return stated or source.checkpoint.raw_config


def _recommended_sampling(build: Build) -> dict[str, Any]:
    if build.config.generation_config != "auto":
        return {}
    with build.source.checkpoint.reading("generation_config.json"):
        return _announced(build, recommended_sampling(_generation_config(build.source)))


def _announced(build: Build, settings: dict[str, Any]) -> dict[str, Any]:
    listed = ", ".join(f"{name} {value}" for name, value in settings.items())
    logger.info("%s recommends %s.", build.config.served_name, listed or "no sampling settings")
    return settings


def _end_tokens(source: ModelSource) -> set[int]:
    with source.checkpoint.reading("generation_config.json"):
        ids = _generation_config(source).get("eos_token_id")
        ends = [*(ids if isinstance(ids, list) else [ids]), source.tokenizer.end_token]
        return {int(token) for token in ends if token is not None}


def _seq2seq_model(build: Build, state: DeviceState) -> Seq2SeqModel:
    source, name = build.source, build.config.served_name
    with source.checkpoint.reading("generation_config.json"):
        stated = source.checkpoint.raw_config | _generation_config(source)
        start = stated.get("decoder_start_token_id", source.model_config.pad_token_id)
        forced = stated.get("forced_bos_token_id")
        decoder_prompt = [start] if forced is None else [start, forced]
        recommended, last_token = {}, None
        if build.config.generation_config == "auto":
            recommended = _recommended_search(build, state, stated, len(decoder_prompt))
            last_token = stated.get("forced_eos_token_id")
        elif asked := [key for key, inert in _SEARCH_KEYS.items() if stated.get(key) not in inert]:
            logger.warning(
                "%s is decoded without its %s; --generation-config auto applies them.",
                *(name, ", ".join(asked)),
            )
        return Seq2SeqModel(
            name,
            source.tokenizer,
            build.id_limits["tokens"],
            build.context,
            state.context,
            _end_tokens(source),
            decoder_prompt,
            recommended,
            last_token,
            beam_limits(build, state),
        )


def _recommended_search(
    build: Build, state: DeviceState, stated: dict[str, Any], num_prompt_tokens: int
) -> dict[str, Any]:
    settings, name = recommended_search(stated, num_prompt_tokens), build.config.served_name
    for key in {"min_tokens", "max_tokens"} & settings.keys():
        settings[key] = min(settings[key], max(state.context - num_prompt_tokens, 1))
    if (beams := settings.get("num_beams", 1)) > build.config.max_num_seqs:
        raise LoadError(f"{name} asks for {beams} beams, so --max-num-seqs must be at least that.")
    unheeded = [key for key in _UNSUPPORTED_KEYS if stated.get(key)]
    if stated.get("do_sample") and stated.get("num_beams") not in _SEARCH_KEYS["num_beams"]:
        unheeded.append("num_beams")  # Beams are never sampled.
    if unheeded:
        logger.warning("%s is decoded without its %s.", name, ", ".join(unheeded))
    return _announced(build, settings)


def image_prompts(build: Build, vision: Vision) -> ImagePrompts:
    processor = build.source.processor()
    with build.source.checkpoint.reading("preprocessor_config.json"):
        _, (tile, *_) = vision.prepare(processor, Image.new("RGB", (64, 64)), True)
        for name, wanted in vision.programs()[str(tile.program)].items():
            if (made := tile.inputs[name].shape)[1:] != wanted.shape[1:]:
                raise ValueError(f"it makes {list(made)}, and the model takes {wanted.shape}")
    return ImagePrompts(vision, processor, build.config)


def _chunk_size(config: ModelConfig, vision: Vision) -> int:
    """Tokens that attend to one another both ways must fit one chunk."""
    if not vision.bidirectional:
        return config.prefill_chunk_size
    if not config.states("prefill_chunk_size"):
        room = vision.tile_tokens + (_PROMPT_ALLOWANCE if vision.bidirectional == "prompt" else 0)
        if config.on_host:
            return max(round_up(room, 64), config.prefill_chunk_size)
        # A power of two, so that whole chunks fill the usual blocks.
        return max(1 << (room - 1).bit_length(), NPUS[str(config.npu)].default_chunk)
    if config.prefill_chunk_size < vision.tile_tokens:
        raise LoadError(
            f"{config.served_name} reads an image in one chunk; --prefill-chunk-size must be "
            f"at least {vision.tile_tokens}, not {config.prefill_chunk_size}."
        )
    return config.prefill_chunk_size

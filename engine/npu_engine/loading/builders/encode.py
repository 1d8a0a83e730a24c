"""Models that answer in one pass: text encoders, and those of images or sounds."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from npu_engine.compiler.trace import Input
from npu_engine.device.ops import PAGE
from npu_engine.device.program import Program
from npu_engine.errors import LoadError
from npu_engine.loading.build import Build, DeviceState
from npu_engine.loading.builders.common import encoder_build
from npu_engine.loading.source import ModelSource
from npu_engine.models.config_keys import check_shared_keys
from npu_engine.models.encoder import Encoder
from npu_engine.models.families.bert import SEQUENCE
from npu_engine.models.families.decoder_scores import token_score
from npu_engine.models.parameters import ParameterReader
from npu_engine.models.spec import StackSpec
from npu_engine.models.stack import Network
from npu_engine.models.towers.tower import Tower
from npu_engine.npu.memory import prefill_kv_memory
from npu_engine.npu.rules import apply_device_rules, runs_as_prefill
from npu_engine.pipelines.encode.inputs import InputTokenizer, Truncate
from npu_engine.pipelines.encode.labels import LabelSet
from npu_engine.pipelines.encode.media import MediaEncoder, MediaRunner, Medium, preprocess
from npu_engine.pipelines.encode.model import EncoderModel
from npu_engine.pipelines.encode.pooling import PoolingConfig, read_pooling_config
from npu_engine.pipelines.encode.runner import TextRunner, compile_programs, pages_needed
from npu_engine.pipelines.towers import compile_pass
from npu_engine.runtime.batching import BatchWorker

_TOWER_ACTIVATION_BYTES = 32 << 20


def build_text(source: ModelSource) -> Build:
    config, checkpoint = source.config, source.checkpoint
    pooling = pooling_of(source)
    spec = source.describe(StackSpec, longest_text(source, pooling))
    family, labels, readout = source.family, text_labels(source, pooling), pooling.dense
    if pooling.score_tokens:
        family, score = token_score(family, spec, pooling.score_tokens)
        readout = [score]
    elif labels:
        readout = family.heads[labels.head](source.model_config)
    if spec.causal and not (pooling.pools or labels or family.is_headless):
        raise LoadError(f"{checkpoint.name} is a decoder whose modules.json names no pooling.")
    if config.output_attentions:
        if spec.causal:
            raise LoadError(
                f"--output-attentions is not supported for the decoder {checkpoint.name}."
            )
        spec = spec.with_layers(
            lambda _, each: each.with_mixer(output_heads=range(each.mixer.heads))
        )
    encoder = Encoder(spec, readout, keeps_states=config.output_hidden_states)
    config, blocks, block_size = apply_device_rules(config, encoder), pages_needed(spec), PAGE
    if is_prefill := runs_as_prefill(spec, config):
        blocks, block_size = -(-spec.context // config.block_size), config.block_size
    build = encoder_build(
        source,
        encoder,
        lambda build, _: EncoderModel(build.config, encoder, source.tokenizer, pooling, labels),
        partial(TextRunner, spec=spec, is_prefill=is_prefill),
        lambda: compile_programs(encoder, config),
        blocks=blocks,
        block_size=block_size,
        unit="tokens",
        id_limits={"tokens": spec.tokens.vocab_size, "types": spec.tokens.segment_types},
    )
    fixed_kv = (blocks, prefill_kv_memory(spec, config, blocks)) if is_prefill else None
    return replace(
        build, parameters=ParameterReader(checkpoint, family, encoder), fixed_kv=fixed_kv
    )


def pooling_of(source: ModelSource) -> PoolingConfig:
    """Nothing says how to pool a headless decoder's states, and a guess would be a poor vector."""
    pooling = read_pooling_config(source.checkpoint)
    return replace(pooling, poolings=()) if source.family.is_headless else pooling


def longest_text(source: ModelSource, pooling: PoolingConfig) -> int | None:
    with source.checkpoint.reading("tokenizer_config.json"):
        stated = (source.checkpoint.settings("tokenizer_config.json") or {}).get("model_max_length")
        return pooling.max_length or (stated and int(stated))


def text_labels(source: ModelSource, pooling: PoolingConfig) -> LabelSet | None:
    """None for a model that only embeds."""
    if pooling.score_tokens:
        return LabelSet(SEQUENCE, ["LABEL_0"], None, "last")
    heads = {} if pooling.pools else source.family.heads
    ending = next((each for each in heads if source.checkpoint.architecture.endswith(each)), None)
    head_input = source.family.head_input(source.model_config)
    return LabelSet.of(ending, source.model_config, head_input) if ending else None


def classifies_media(source: ModelSource) -> bool:
    return source.checkpoint.architecture.endswith("Classification")


def build_media(source: ModelSource) -> Build:
    """It is exported whole, and the name of its class says what it does."""
    architecture, config = source.checkpoint.architecture, source.config
    medium: Medium = "audio" if "ForAudio" in architecture else "image"
    if classifies := classifies_media(source):
        passes, text_length = {"media": partial(_call, "forward", "logits")}, 1
    else:
        methods = {"media": "get_image_features", "text": "get_text_features"}
        passes = {name: partial(_call, method, "pooler_output") for name, method in methods.items()}
        text_length = source.model_config.text_config.max_position_embeddings
    check_shared_keys(source.model_config, refused=["is_causal"])
    network = Network()
    network.tower = Tower(source.meta_model(), passes, config.float_dtype)

    def read_texts(truncate: Truncate) -> InputTokenizer:
        return InputTokenizer(
            source.tokenizer, text_length, truncate, "input", config.auto_truncate
        )

    def create_model(build: Build, _: DeviceState) -> MediaEncoder:
        labels = LabelSet.of(SEQUENCE, source.model_config) if classifies else None
        texts = read_texts if not classifies and source.tokenizer else None
        processor = source.processor(for_audio=medium == "audio")
        return MediaEncoder(config.served_name, medium, processor, labels, texts, text_length)

    def compile_passes() -> list[Program]:
        with source.checkpoint.reading("the network"):
            shape = _input_shape(source.processor(for_audio=medium == "audio"), medium)
            inputs = {
                "media": Input(shape, torch.float32),
                "text": Input((1, text_length), torch.int64),
            }
            return [compile_pass(network, name, name, {"values": inputs[name]}) for name in passes]

    return Build(
        source=source,
        config=apply_device_rules(config, network),
        network=network,
        context=1,
        inputs_summary=f"for {medium} input",
        compile_programs=compile_passes,
        num_programs=len(passes),
        activation_bytes=_TOWER_ACTIVATION_BYTES,
        create_model=create_model,
        create_worker=lambda _, __, programs: BatchWorker(MediaRunner(programs)),
    )


def _call(method: str, output: str, model: Any, values: Tensor) -> Tensor:
    result: Tensor = getattr(model, method)(values, return_dict=True)[output]
    return result.clone()[None]


def _input_shape(processor: Any, medium: Medium) -> tuple[int, ...]:
    samples: list[Any] = [Image.new("RGB", size) for size in ((64, 48), (40, 90))]
    samples = samples if medium == "image" else [np.zeros(n, "f4") for n in (800, 4000)]
    first, second = (tuple(preprocess(processor, each).shape) for each in samples)
    if first != second:
        raise ValueError("its processor does not bring inputs to one size")
    return first

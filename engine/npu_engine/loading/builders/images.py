"""Models that find things in an image, or its depth. Each is exported whole, at a few sizes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from npu_engine.compiler.trace import Input
from npu_engine.device.program import Program
from npu_engine.loading.build import Build
from npu_engine.loading.source import ModelSource
from npu_engine.models.families.detr import find_boxes, without_timm
from npu_engine.models.stack import Network
from npu_engine.models.towers.attention import MASKED_ATTENTION
from npu_engine.models.towers.tower import Pass, Tower
from npu_engine.npu.rules import apply_device_rules
from npu_engine.pipelines.encode import depth, detection
from npu_engine.pipelines.encode.canvas import Size, program_for
from npu_engine.pipelines.encode.media import MediaRunner
from npu_engine.pipelines.served import ServedModel
from npu_engine.pipelines.towers import compile_pass
from npu_engine.runtime.batching import BatchWorker

_PROGRAM_BYTES = 160 << 20  # About what one size's buffers take.
_MOST_SIZES = 5  # A square, and two shapes either way up.


def build_detector(source: ModelSource) -> Build:
    config, name = source.model_config, source.config.served_name
    without_timm(config)
    text_length = getattr(config, "max_text_len", None)
    text = ("input_ids", "attention_mask") if text_length else ()

    def create_model() -> ServedModel:
        if text_length:
            return detection.GroundedDetector(
                name, source.processor(), source.tokenizer, text_length
            )
        classes = [config.id2label[n] for n in range(config.num_labels)]
        return detection.Detector(name, source.processor(), classes)

    def other_inputs(size: Size) -> dict[str, Input]:
        words = {each: Input((1, text_length or 0), torch.int64) for each in text}
        return {"pixel_mask": Input((1, *size), torch.bool), **words}

    return _build(source, find_boxes, create_model, detection.detector_sizes, other_inputs)


def build_depth_estimator(source: ModelSource) -> Build:
    def create_model() -> ServedModel:
        processor = source.processor()
        with source.checkpoint.reading("preprocessor_config.json"):
            return depth.DepthEstimator(source.config.served_name, processor)

    return _build(source, _find_depth, create_model, depth.depth_sizes, lambda _: {})


def _find_depth(model: Any, pixel_values: Tensor) -> Tensor:
    result: Tensor = model(pixel_values).predicted_depth
    return result.clone()


def _build(
    source: ModelSource,
    run: Pass,
    create_model: Callable[[], ServedModel],
    sizes_for: Callable[[Any], list[Size]],
    other_inputs: Callable[[Size], Mapping[str, Input]],
) -> Build:
    network, model = Network(), source.meta_model(attention=MASKED_ATTENTION)
    network.tower = Tower(model, {"media": run}, source.config.float_dtype)

    def compile_size(size: Size) -> Program:
        inputs = {"pixel_values": Input((1, 3, *size), torch.float32), **other_inputs(size)}
        return compile_pass(network, "media", program_for(size), inputs)

    def compile_programs() -> list[Program]:
        with source.checkpoint.reading("the network"):
            return list(map(compile_size, sizes_for(source.processor())))

    return Build(
        source=source,
        config=apply_device_rules(source.config, network),
        network=network,
        context=1,
        inputs_summary="for image input",
        compile_programs=compile_programs,
        num_programs=_MOST_SIZES,
        activation_bytes=_MOST_SIZES * _PROGRAM_BYTES,
        create_model=lambda _, __: create_model(),
        create_worker=lambda _, __, programs: BatchWorker(MediaRunner(programs)),
    )

"""Any other decoder that transformers has. Its module is the description: see `models.traced`."""

from dataclasses import replace
from typing import Any

from npu_engine.device.ops.formula import LARGEST_INTEGER
from npu_engine.models.families.gemma4_vision import Gemma4Vision
from npu_engine.models.families.llava import LlavaNextVision, PixtralVision
from npu_engine.models.families.qwen3_vision import Qwen3Vision
from npu_engine.models.family import Family
from npu_engine.models.towers.vision import Vision
from npu_engine.weights.checkpoint import Checkpoint

_QWEN = ("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe")
_TOWERS: dict[str, type[Vision]] = {
    **dict.fromkeys(_QWEN, Qwen3Vision),
    "gemma4": Gemma4Vision,
    "llava_next": LlavaNextVision,
}
_UNSTATED_CONTEXT = 1 << 17  # As for a model that has only recurrences.
INDEXER_BUDGETS = ("indexer_budget", "index_topk")
# Up to these lengths, attention by chunks or over an indexer's picks is plain causal attention.
_DENSE_UP_TO = ("attention_chunk_size", *INDEXER_BUDGETS)


def _context(config: Any) -> int:
    text = config.get_text_config(decoder=True)
    stated = getattr(text, "max_position_embeddings", None) or _UNSTATED_CONTEXT
    caps = filter(None, (getattr(text, name, None) for name in _DENSE_UP_TO))
    return int(min(stated, LARGEST_INTEGER, *caps))


TRACED = Family(
    None,
    {},
    pipeline="generate_traced",
    context=_context,
    architectures=("ForCausalLM", "LMHeadModel", "ForConditionalGeneration"),
)


def with_images(checkpoint: Checkpoint) -> Family:
    """Of other multimodal checkpoints, and with no image processor, only the text is served."""
    config, files = checkpoint.raw_config, ("preprocessor_config.json", "processor_config.json")
    vision = _TOWERS.get(config["model_type"]) if config.get("vision_config") else None
    if config["model_type"] == "llava" and config.get("vision_config"):
        vision = PixtralVision if config["vision_config"].get("model_type") == "pixtral" else None
    has_tower = checkpoint.architecture.endswith(("ForConditionalGeneration", "VLModel"))
    sees = vision and has_tower and any(map(checkpoint.settings, files))
    return replace(TRACED, vision=vision) if sees else TRACED

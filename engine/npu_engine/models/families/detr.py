"""DETR and Grounding DINO. Each pass gives a row for each query: its box, and then its scores."""

import re
from typing import Any

import torch
import transformers
from torch import Tensor

from npu_engine.models.family import Family

# By timm's name for a ResNet: its kind of layer, and how many each stage has.
_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
}
_TIMM_LAYER = re.compile(
    r"(?<=\.model\.)(?:layer(\d)\.(\d+)\.)?(?:(conv|bn)(\d)|downsample\.(\d))(?=\.)"
)


def find_boxes(model: Any, **inputs: Tensor) -> Tensor:
    found = model(**inputs)
    is_grounded = "input_ids" in inputs
    scores = found.logits.sigmoid() if is_grounded else found.logits.softmax(-1)
    return torch.cat([found.pred_boxes, scores], dim=-1)


def without_timm(config: Any) -> None:
    """Older checkpoints take their ResNet from timm. transformers has the same one."""
    backbone = config.backbone_config
    if backbone.model_type != "timm_backbone":
        return
    if backbone.backbone not in _RESNETS or config.dilation:
        known = ", ".join(_RESNETS)
        raise ValueError(f"of timm's backbones, only {known} are supported, without dilation")
    kind, depths = _RESNETS[backbone.backbone]
    widths = [(256 if kind == "bottleneck" else 64) << stage for stage in range(4)]
    config.backbone_config = transformers.AutoConfig.for_model(
        "resnet", layer_type=kind, depths=depths, hidden_sizes=widths, out_indices=[4]
    )


def from_timm(name: str) -> str:
    def renamed(match: re.Match[str]) -> str:
        stage, block, kind, number, shortcut = match.groups()
        part = "convolution" if kind == "conv" or shortcut == "0" else "normalization"
        if stage is None:
            return f"embedder.embedder.{part}"
        layer = "shortcut" if shortcut else f"layer.{int(number) - 1}"
        return f"encoder.stages.{int(stage) - 1}.layers.{block}.{layer}.{part}"

    return _TIMM_LAYER.sub(renamed, name)


DETECTOR = Family(
    None,
    {},
    pipeline="detect",
    rename=from_timm,
    unused=("relative_position_index", r"pooler\.dense\.(weight|bias)"),
    context=lambda _: 1,
    architectures=("ForObjectDetection",),
)

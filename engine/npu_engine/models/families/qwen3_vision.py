"""The tower of Qwen3-VL, Qwen3.5 and Qwen4: Qwen2-VL's, with a learned table of positions."""

from dataclasses import replace
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from transformers.vision_utils import get_vision_interpolation_indices_and_weights

from npu_engine.compiler.trace import Input
from npu_engine.models.families.qwen_vision import QwenVision
from npu_engine.models.towers.vision import Tile

_CORNERS = 4  # A patch's position is interpolated between this many of the table's.


class Qwen3Vision(QwenVision):
    has_coordinates = True

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._tapped = list(getattr(self._tower, "deepstack_visual_indexes", None) or ())
        self.deep_layers = len(self._tapped)

    def programs(self) -> dict[str, dict[str, Input]]:
        programs = super().programs()
        for inputs in programs.values():
            shape = (inputs["patches"].shape[0], 1, _CORNERS)
            inputs |= {"corners": Input(shape, torch.int64), "shares": Input(shape, torch.float32)}
        return programs

    def prepare(self, processor: Any, image: Image, low_detail: bool) -> tuple[str, list[Tile]]:
        text, (tile,) = super().prepare(processor, image, low_detail)
        merge = self._tower.spatial_merge_size
        corners, shares = get_vision_interpolation_indices_and_weights(
            torch.tensor([[1, *(side * merge for side in tile.grid or ())]]),
            num_grid_per_side=int(self._tower.num_position_embeddings**0.5),
            mode="bilinear",
            align_corners=True,
            spatial_merge_size=merge,
        )
        inputs = {**tile.inputs, "corners": corners[:, None].long(), "shares": shares[:, None]}
        return text, [replace(tile, inputs=inputs)]

    def _embed(self, visual: Any, inputs: dict[str, Tensor]) -> Tensor:
        x = super()._embed(visual, inputs)
        for n in range(_CORNERS):
            x = x + visual.pos_embed(inputs["corners"][..., n]) * inputs["shares"][..., n : n + 1]
        return x

    def _merge(self, visual: Any, states: list[Tensor]) -> Tensor:
        deep = [visual.deepstack_merger_list[n](states[at]) for n, at in enumerate(self._tapped)]
        return torch.cat([super()._merge(visual, states), *deep], dim=-1)

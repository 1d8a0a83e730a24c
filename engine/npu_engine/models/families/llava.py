"""LLaVA-NeXT and Pixtral, in which a mark ends each row of an image's tokens."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import pad
from transformers.image_processing_utils import select_best_resolution

from npu_engine.compiler.trace import Input
from npu_engine.models.towers.vision import Tile, Vision

_LOW_DETAIL_SIDE = 16  # In patches.


def _project(model: Any, states: list[Tensor]) -> Tensor:
    """From the tower's states, before its first layer and after each."""
    layers = model.config.vision_feature_layer
    chosen = torch.cat([states[n] for n in (layers if isinstance(layers, list) else [layers])], -1)
    has_class_token = model.config.vision_feature_select_strategy == "default"
    features: Tensor = model.model.multi_modal_projector(chosen[:, int(has_class_token) :])
    return features


class LlavaNextVision(Vision):
    """A small copy of the image comes first. Its squares follow, joined, without their padding."""

    marker = "<image>"

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._side = config.vision_config.image_size // config.vision_config.patch_size
        self.tile_tokens = self._side**2

    def encode(self, model: Any, **inputs: Tensor) -> Tensor:
        """With one more row, for the mark."""
        states = model.model.vision_tower(inputs["pixels"], output_hidden_states=True).hidden_states
        if (features := _project(model, states)).shape[1] != self.tile_tokens:
            raise ValueError("its vision_feature_select_strategy does not suit its tower")
        return torch.cat([features, model.model.image_newline.view(1, 1, -1)], dim=1)

    def prepare(self, processor: Any, image: Image, low_detail: bool) -> tuple[str, list[Tile]]:
        pixels, mark = processor(image, return_tensors="pt")["pixel_values"][0], self.tile_tokens
        pixels = pixels[:1] if low_detail else pixels
        rows = torch.arange(len(pixels) * (mark + 1)).view(len(pixels), -1)[:, :mark]
        grid = rows[:1, :0] if low_detail else self._joined(rows[1:], image)
        order = torch.cat([rows[0], pad(grid, (0, 1), value=mark).flatten()])
        tile = Tile("image", {"pixels": pixels}, len(order), order=order, runs=len(pixels))
        return self.marker * len(order), [tile]

    def _joined(self, squares: Tensor, image: Image) -> Tensor:
        side, size = self._side, (image.height, image.width)
        canvas = select_best_resolution(size, self.config.image_grid_pinpoints)
        down, across = (each // self.config.vision_config.image_size for each in canvas)
        if len(squares) != down * across:
            raise ValueError("its processor and its config differ in image_grid_pinpoints")
        grid = squares.reshape(down, across, side, side).transpose(1, 2).reshape(down * side, -1)
        scale = min(grid.shape[0] / size[0], grid.shape[1] / size[1])
        top, left = (
            (n - int(round(own * scale, 7))) // 2 for n, own in zip(grid.shape, size, strict=True)
        )
        return grid[top : grid.shape[0] - top, left : grid.shape[1] - left]


class PixtralVision(Vision):
    """It takes an image at any size, as one sequence of patches."""

    marker = "[IMG]"

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._patch = config.vision_config.patch_size
        most = (config.vision_config.image_size // self._patch) ** 2
        self._buckets = sorted({min(most, each) for each in (256, 1024, most)})
        self.tile_tokens = most

    def programs(self) -> dict[str, dict[str, Input]]:
        return {
            f"image_{rows}": {
                "patches": Input((rows, 3, self._patch, self._patch), torch.float32),
                "places": Input((rows, 2), torch.int64),
                "ends": Input((rows,), torch.int32),
            }
            for rows in self._buckets
        }

    def encode(self, model: Any, **inputs: Tensor) -> Tensor:
        if self.config.vision_feature_select_strategy != "full":
            raise ValueError("its vision_feature_select_strategy must be full")
        tower = model.model.vision_tower
        states = [tower.ln_pre(tower.patch_conv(inputs["patches"])[None])]
        angles = tower.rotary_emb(states[0], inputs["places"])
        for layer in tower.transformer.layers:
            given = {"position_embeddings": angles, "kv_end": inputs["ends"][None]}
            states.append(layer(states[-1], None, **given))
        return _project(model, states)

    def prepare(self, processor: Any, image: Image, low_detail: bool) -> tuple[str, list[Tile]]:
        longest = min(processor.size["longest_edge"], self.config.vision_config.image_size)
        longest = min(longest, _LOW_DETAIL_SIDE * self._patch) if low_detail else longest
        made = processor(image, return_tensors="pt", size={"longest_edge": longest})
        planes = made["pixel_values"][0].unfold(1, self._patch, self._patch)
        patches = planes.unfold(2, self._patch, self._patch).permute(1, 2, 0, 3, 4)
        down, across = patches.shape[:2]
        rows = torch.arange(count := down * across)
        inputs = {
            "patches": patches.flatten(0, 1),
            "places": torch.stack([rows // across, rows % across], dim=1),
            "ends": torch.full((count,), count - 1, dtype=torch.int32),
        }
        order = pad(rows.view(down, across), (0, 1), value=-1).flatten()[:-1]
        program = f"image_{next(each for each in self._buckets if each >= count)}"
        text = "[IMG_BREAK]".join([self.marker * across] * down) + "[IMG_END]"
        return text, [Tile(program, inputs, len(order), count, order=order)]

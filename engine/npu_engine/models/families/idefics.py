"""Idefics3 and SmolVLM: an image is cut into tiles, which a small copy of all of it follows."""

from typing import Any

from PIL.Image import Image
from torch import Tensor

from npu_engine.models.families import llama
from npu_engine.models.family import with_vision
from npu_engine.models.towers.vision import Tile, Vision

_EDGE = "<fake_token_around_image>"


class IdeficsVision(Vision):
    language_modules = ("model.text_model", "lm_head")
    marker = "<image>"

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        patches = config.vision_config.image_size // config.vision_config.patch_size
        self.tile_tokens = patches**2 // config.scale_factor**2

    def encode(self, model: Any, **inputs: Tensor) -> Tensor:
        states = model.model.vision_model(pixel_values=inputs["pixels"]).last_hidden_state
        features: Tensor = model.model.connector(states)
        return features

    def prepare(self, processor: Any, image: Image, low_detail: bool) -> tuple[str, list[Tile]]:
        options = {"do_image_splitting": False} if low_detail else {}
        made = processor([[image]], return_tensors="pt", return_row_col_info=True, **options)
        rows, columns, run = made["rows"][0][0], made["cols"][0][0], self.marker * self.tile_tokens
        lines = [
            "".join(f"{_EDGE}<row_{row + 1}_col_{column + 1}>{run}" for column in range(columns))
            for row in range(rows)
        ]
        grid = "\n".join(lines) + "\n\n" if lines else ""
        return f"{grid}{_EDGE}<global-img>{run}{_EDGE}", self._squares(made["pixel_values"][0])


IDEFICS3 = with_vision({"llama": llama.LLAMA}, IdeficsVision)

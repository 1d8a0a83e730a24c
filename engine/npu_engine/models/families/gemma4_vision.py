"""Gemma 4's tower, which keeps an image's shape, and averages squares of patches into tokens."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import embedding, pad

from npu_engine.compiler.trace import Input
from npu_engine.models.towers.vision import Tile, Vision

_LOW_DETAIL_TOKENS = 70  # The fewest that its processor takes.


class Gemma4Vision(Vision):
    language_modules = (*Vision.language_modules, "model.audio_tower", "model.embed_audio")
    marker = "<|image|>"
    only_windows_look_ahead = True

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._tower = config.vision_config
        self._side = self._tower.pooling_kernel_size  # Of a token, in patches.
        self.tile_tokens = getattr(config, "vision_soft_tokens_per_image", 280)
        self._rows = self.tile_tokens * self._side**2
        looks_ahead = config.text_config.use_bidirectional_attention == "vision"
        self.bidirectional = "image" if looks_ahead else None

    @property
    def activations(self) -> int:
        return int(self._rows * self._tower.hidden_size)

    def programs(self) -> dict[str, dict[str, Input]]:
        inputs = {
            "patches": Input((1, self._rows, 3 * self._tower.patch_size**2), torch.float32),
            "places": Input((1, self._rows, 2), torch.int64),
            "kv_end": Input((1, self._rows), torch.int32),
        }
        return {"image": inputs}

    def encode(self, model: Any, **inputs: Tensor) -> Tensor:
        """Patches come a token's square at a time, and padding comes last."""
        tower, places = model.model.vision_tower, inputs["places"]
        x = tower.patch_embedder.input_proj(inputs["patches"])
        for axis in range(2):
            x = x + embedding(
                places[..., axis], tower.patch_embedder.position_embedding_table[axis]
            )
        angles = tower.encoder.rotary_emb(x, places)
        for layer in tower.encoder.layers:
            x = layer(x, position_embeddings=angles, position_ids=places, kv_end=inputs["kv_end"])
        x = x.view(1, self.tile_tokens, self._side**2, -1).mean(2) * tower.pooler.root_hidden_size
        x = (x - tower.std_bias) * tower.std_scale if self._tower.standardize else x
        features: Tensor = model.model.embed_vision(x)
        return features

    def prepare(self, processor: Any, image: Image, low_detail: bool) -> tuple[str, list[Tile]]:
        most = (
            _LOW_DETAIL_TOKENS if low_detail else min(processor.max_soft_tokens, self.tile_tokens)
        )
        made = processor(image, return_tensors="pt", max_soft_tokens=most)
        tokens = int(made["num_soft_tokens_per_image"][0])
        count = tokens * self._side**2
        places = made["image_position_ids"][0, :count].long()
        if int(places.max()) >= self._tower.position_embedding_size:
            raise ValueError("it is too long and thin")
        across, down = (places // self._side).T
        order = (down * (across.max() + 1) + across).argsort(stable=True)
        by_patch = {"patches": 2 * (made["pixel_values"][0, :count] - 0.5), "places": places}
        inputs = {
            n: pad(x[order], (0, 0, 0, self._rows - count))[None] for n, x in by_patch.items()
        }
        inputs["kv_end"] = torch.full((1, self._rows), count - 1, dtype=torch.int32)
        return f"<|image>{self.marker * tokens}<image|>", [Tile("image", inputs, tokens)]

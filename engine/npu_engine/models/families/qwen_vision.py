"""Qwen2-VL and Qwen2.5-VL, which take an image at its own size.

Their towers branch on that size, so they do not export. The host works out positions and windows,
and the blocks are run here, on a bucket of patches.
"""

from dataclasses import replace
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from transformers.vision_utils import get_vision_position_ids, get_vision_window_index

from npu_engine.compiler.trace import Input
from npu_engine.device import ops
from npu_engine.models.families import llama, qwen
from npu_engine.models.family import Family, with_vision
from npu_engine.models.rope import plain_rope
from npu_engine.models.spec import DecoderSpec
from npu_engine.models.towers.attention import workspace
from npu_engine.models.towers.vision import Tile, Vision

_BUCKETS = (256, 1280)  # In tokens. A larger image is scaled down to the last.


class QwenVision(Vision):
    older_prefix = "model"
    marker = "<|image_pad|>"
    lone_image = "<|vision_start|>{image}<|vision_end|>{text}"
    tile_tokens = _BUCKETS[-1]

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._tower = tower = config.vision_config
        self._merged = tower.spatial_merge_size**2  # Patches in a token.
        self._head_dim = getattr(tower, "embed_dim", tower.hidden_size) // tower.num_heads
        self._token_side = tower.patch_size * tower.spatial_merge_size
        self._window = getattr(tower, "window_size", 0) // self._token_side  # Its side, in tokens.

    @property
    def activations(self) -> int:
        return int(sum(_BUCKETS) * self._merged * self._head_dim * self._tower.num_heads)

    def programs(self) -> dict[str, dict[str, Input]]:
        depth = 3 * self._tower.temporal_patch_size * self._tower.patch_size**2
        floats = {"patches": depth, "angles": self._head_dim}
        places = [f"{kind}_{name}" for kind in self._kinds for name in ("at", "end", "block")]
        return {
            f"image_{tokens}": {
                **{n: Input((rows, 1, width), torch.float32) for n, width in floats.items()},
                **dict.fromkeys(places, Input((rows, 1), torch.int32)),
            }
            for tokens in _BUCKETS
            for rows in [tokens * self._merged]
        }

    def encode(self, model: Any, **inputs: Tensor) -> Tensor:
        """Each patch is a row of the batch, and so has a block of its own choosing."""
        visual, dim, rows = model.model.visual, self._head_dim, len(inputs["patches"])
        windows = rows // (self._merged * (self._window or 1)) + 1
        sizes = {"whole": (1, rows), "window": (windows, self._merged * self._window**2)}
        x, states = self._embed(visual, inputs), []
        for index, block in enumerate(visual.blocks):
            is_whole = not self._window or index in self._tower.fullatt_block_indexes
            kind = "whole" if is_whole else "window"
            cache = workspace.get().cache(
                sizes[kind][0], self._tower.num_heads, sizes[kind][1], dim
            )
            where: tuple[Tensor, Tensor, int, int] = (
                inputs[f"{kind}_at"],
                inputs[f"{kind}_block"],
                dim,
                0,
            )
            queries, keys, values = block.attn.qkv(block.norm1(x)).chunk(3, -1)
            queries, keys = (ops.rotary(each, inputs["angles"], dim) for each in (queries, keys))
            ops.cache_update(cache, keys, values, *where)
            scoring: tuple[Any, ...] = (dim**-0.5, 0.0, None, inputs[f"{kind}_end"], None)
            x = x + block.attn.proj(ops.attention(queries, cache, *where, *scoring))
            states.append(x := x + block.mlp(block.norm2(x)))
        return self._merge(visual, states)[None]

    def _embed(self, visual: Any, inputs: dict[str, Tensor]) -> Tensor:
        x: Tensor = visual.patch_embed(inputs["patches"])
        return x.view(len(x), 1, -1)

    def _merge(self, visual: Any, states: list[Tensor]) -> Tensor:
        """From each block's output to the tokens' features."""
        features: Tensor = visual.merger(states[-1])
        return features

    def prepare(self, processor: Any, image: Image, low_detail: bool) -> tuple[str, list[Tile]]:
        most = min(
            processor.size["longest_edge"], _BUCKETS[0 if low_detail else -1] * self._token_side**2
        )
        size = {
            "shortest_edge": min(processor.size["shortest_edge"], most // 2),
            "longest_edge": most,
        }
        made = processor(image, return_tensors="pt", size=size)
        grid, patches, merge = (
            made["image_grid_thw"],
            made["pixel_values"],
            self._tower.spatial_merge_size,
        )
        rows, tokens = len(patches), len(patches) // self._merged
        if tokens > self.tile_tokens:
            raise ValueError("it is too long and thin")
        order, edges = torch.arange(tokens), {"whole": torch.tensor([0, rows])}
        if self._window:
            sizes = (self._tower.window_size, self._tower.patch_size)
            order, edges["window"] = get_vision_window_index(grid, merge, *sizes)
        theta = self._tower.rope_parameters["rope_theta"]
        frequencies = plain_rope(theta, self._head_dim // 2).frequencies
        angles = (get_vision_position_ids(grid, merge)[..., None] * frequencies).flatten(1)
        by_patch = {"patches": patches, "angles": torch.cat([angles.cos(), angles.sin()], -1)}
        inputs = {n: x.view(tokens, -1)[order].view(rows, 1, -1) for n, x in by_patch.items()}
        for kind, bounds in edges.items():
            block = torch.bucketize(torch.arange(rows), bounds, right=True) - 1
            places = {"at": torch.arange(rows) - bounds[block], "end": bounds.diff()[block] - 1}
            inputs |= {
                f"{kind}_{n}": x.int()[:, None] for n, x in (places | {"block": block}).items()
            }
        bucket = next(each for each in _BUCKETS if each >= tokens)
        shape = (int(grid[0, 1]) // merge, int(grid[0, 2]) // merge)
        tile = Tile(f"image_{bucket}", inputs, tokens, rows, shape, order.argsort())
        return self.marker * tokens, [tile]

    @property
    def _kinds(self) -> list[str]:
        return ["whole", "window"] if self._window else ["whole"]


def describe(config: Any, context: int) -> DecoderSpec:
    sections = config.rope_parameters["mrope_section"]
    axes = [index % 3 for index, count in enumerate(sections) for _ in range(count)]
    return replace(qwen.describe_qwen2(config, context), rope_axes=axes)


_TEXT = Family(describe, llama.MODULES)
QWEN2_VL = with_vision({"qwen2_vl_text": _TEXT, "qwen2_5_vl_text": _TEXT}, QwenVision)

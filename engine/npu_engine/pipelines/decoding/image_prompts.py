"""Turns a prompt's images into tiles, finds their tokens, and tells a sequence of them."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

from npu_engine.config import ModelConfig
from npu_engine.errors import ContextLengthError, InvalidRequestError, summarize
from npu_engine.models.towers.vision import PlacedTile, Tile, Vision
from npu_engine.pipelines.decoding.images import PromptImages
from npu_engine.pipelines.decoding.sequence import DecodeSequence
from npu_engine.scheduling.sequence import padding_for


class ImagePrompts:
    """`param` is the field of a request that an error blames."""

    def __init__(self, vision: Vision, processor: Any, config: ModelConfig) -> None:
        self.vision, self._processor, self._config = vision, processor, config

    def prepare(self, image: Image, low_detail: bool, param: str) -> tuple[str, list[Tile]]:
        try:
            text, tiles = self.vision.prepare(self._processor, image.convert("RGB"), low_detail)
        except ValueError as error:
            raise InvalidRequestError(
                f"An image cannot be used: {summarize(error)}.", param
            ) from error
        return text, [self._compact(tile) for tile in tiles]

    def _compact(self, tile: Tile) -> Tile:
        """It may wait in the queue for long, and the tower's first layer would round it anyway."""
        dtype = self._config.float_dtype
        pixels = {n: x.to(dtype) for n, x in tile.inputs.items() if n in ("pixels", "patches")}
        return replace(tile, inputs={**tile.inputs, **pixels})

    def place(self, tokens: list[int], tiles: list[Tile], param: str) -> list[PlacedTile]:
        places = [at for at, t in enumerate(tokens) if t == self.vision.config.image_token_id]
        if tiles and len(places) != sum(tile.image_tokens for tile in tiles):
            raise InvalidRequestError(
                "A text beside images cannot also say the image token.", param
            )
        placed, taken = [], 0
        for tile in tiles:
            placed.append(place_at(places[taken], tile))
            taken += tile.image_tokens
        return placed

    def ranges(self, length: int, tiles: Sequence[PlacedTile], param: str) -> list[range]:
        """The tokens that attend to one another both ways, in a prompt of that length."""
        if self.vision.bidirectional != "prompt":
            return [each.span for each in tiles if self.vision.bidirectional]
        if length > (chunk_size := self._config.prefill_chunk_size):
            detail = (
                f"the prompt has {length}, and this model reads it in one chunk; "
                "the server needs a larger --prefill-chunk-size"
            )
            raise ContextLengthError(chunk_size, detail, param)
        return [range(length)]

    def padding(self, ranges: Iterable[range]) -> dict[int, int]:
        return {} if self._config.on_host else padding_for(ranges, self._config.prefill_chunk_size)

    def attach(
        self,
        sequence: DecodeSequence[Any],
        tiles: Sequence[PlacedTile],
        ranges: list[range],
        salt: str | None = None,
    ) -> None:
        attach_tiles(sequence, tiles, salt)
        sequence.bidirectional_ranges, sequence.padding = ranges, self.padding(ranges)
        if self.vision.bidirectional == "prompt":
            sequence.cache_keys_from = {0: f"{sequence.tokens}{sequence.cache_keys_from}"}


def place_at(start: int, tile: Tile) -> PlacedTile:
    digest = hashlib.sha256(repr(tile.grid).encode())
    for values in (*tile.inputs.values(), tile.order):
        if isinstance(values, Tensor):
            digest.update(values.contiguous().view(torch.uint8).numpy().data)
    return PlacedTile(range(start, start + tile.tokens), digest.hexdigest(), tile)


def attach_tiles(
    sequence: DecodeSequence[Any], tiles: Sequence[PlacedTile], salt: str | None
) -> None:
    # With the salt, or one user's timing would tell which images another had sent.
    salted = [replace(each, key=f"{each.key}{salt!a}") for each in tiles]
    sequence.images = PromptImages(salted)
    sequence.cache_keys_from = {each.span.start: each.key for each in salted}


def tile_bytes(tiles: Iterable[PlacedTile]) -> int:
    return sum(values.nbytes for each in tiles for values in each.tile.inputs.values())

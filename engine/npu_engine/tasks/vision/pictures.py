"""A prompt's images, as a request holds them, and the running of the tower on them."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.towers.vision import Tile
from npu_engine.tasks.job import take_turn
from npu_engine.tasks.vision.towers import run_pass


@dataclass(frozen=True)
class PlacedTile:
    span: range  # Its tokens' positions.
    key: str  # A digest of its inputs, and of the request's salt.
    tile: Tile


class Pictures:
    def __init__(self, tiles: Sequence[PlacedTile] = ()) -> None:
        self.tiles = tiles

    def within(self, start: int, end: int) -> list[PlacedTile]:
        return [each for each in self.tiles if each.span.start < end and start < each.span.stop]

    def coordinates(self, position: int) -> tuple[int, int, int]:
        """Its time, height and width. An image advances time by its longer side."""
        skipped = 0
        for each in self.tiles:
            high, wide = each.tile.grid or (1, len(each.span))
            if position in each.span:
                time, (down, across) = (
                    each.span.start - skipped,
                    divmod(position - each.span.start, wide),
                )
                return time, time + down, time + across
            skipped += len(each.span) - max(high, wide) if position >= each.span.stop else 0
        return (position - skipped,) * 3


class TileEncoder:
    """Encodes one tile at a time, over as many turns as that takes, and keeps the latest."""

    def __init__(self, programs: Mapping[str, LoadedProgram], kept_tokens: int) -> None:
        """It keeps at least the tiles of one chunk, whatever `kept_tokens` says."""
        self._programs, self._kept_tokens = programs, kept_tokens
        self._features: OrderedDict[str, Array] = OrderedDict()  # Least recently used first.
        self._under_way: str | None = None
        self._work: Iterator[None] = iter(())

    def missing(self, tiles: Sequence[PlacedTile]) -> PlacedTile | None:
        wanted = {each.key for each in tiles}
        spare = sum(map(len, self._features.values())) - self._kept_tokens
        for key in [key for key in self._features if key not in wanted]:
            spare -= len(self._features.pop(key)) if spare > 0 else 0
        return next((each for each in tiles if each.key not in self._features), None)

    def advance(self, placed: PlacedTile) -> None:
        if self._under_way != placed.key:
            self._work = self._encode(placed)
        self._under_way = None  # So that work which raises is never resumed.
        if not take_turn(self._work):
            self._under_way = placed.key

    def overlay(self, embeddings: Array, start: int, tiles: Sequence[PlacedTile]) -> None:
        """Put the tiles' features over their tokens' embeddings, in a chunk from `start`."""
        for each in tiles:
            self._features.move_to_end(each.key)
            shared = np.arange(
                max(start, each.span.start), min(start + len(embeddings), each.span.stop)
            )
            embeddings[shared - start] = self._features[each.key][shared - each.span.start]

    def _encode(self, placed: PlacedTile) -> Iterator[None]:
        tile, program = placed.tile, self._programs[placed.tile.program]
        yield from run_pass(program, tile.inputs, tile.rows)
        order = np.arange(tile.tokens) if tile.order is None else tile.order.numpy()
        self._features[placed.key] = program.read("features")[order]

"""The images of one sequence's prompt."""

from collections.abc import Sequence

from npu_engine.device.arrays import Array
from npu_engine.models.towers.vision import PlacedTile


class PromptImages:
    def __init__(self, tiles: Sequence[PlacedTile] = ()) -> None:
        self.tiles = tiles
        self.features: dict[str, Array] = {}  # Of the tiles in its next chunk, by their keys.

    def within(self, start: int, end: int) -> list[PlacedTile]:
        return [each for each in self.tiles if each.span.start < end and start < each.span.stop]

    def overlay(self, embeddings: Array, start: int) -> None:
        """Put features over the image tokens' embeddings, in a chunk from `start`."""
        end = start + len(embeddings)
        for each in self.within(start, end):
            first, stop = max(start, each.span.start), min(end, each.span.stop)
            rows = slice(first - each.span.start, stop - each.span.start)
            features, order = self.features[each.key][rows], each.tile.order
            target = embeddings[first - start : stop - start, : features.shape[1]]
            is_image = slice(None) if order is None else order[rows].numpy() >= 0
            target[is_image] = features[is_image]
        unfinished = {each.key for each in self.within(end - 1, end) if end < each.span.stop}
        self.features = {key: self.features[key] for key in unfinished}

    def coordinates(self, position: int) -> tuple[int, int, int]:
        """Its time, height and width. An image advances time by its longer side."""
        skipped = 0
        for each in self.tiles:
            if each.tile.grid is None:
                continue
            high, wide = each.tile.grid
            if position in each.span:
                time, (down, across) = (
                    each.span.start - skipped,
                    divmod(position - each.span.start, wide),
                )
                return time, time + down, time + across
            skipped += len(each.span) - max(high, wide) if position >= each.span.stop else 0
        return (position - skipped,) * 3

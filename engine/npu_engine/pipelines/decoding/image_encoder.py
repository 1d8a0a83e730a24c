"""The encoder stage of a decoder that takes images, and the inputs of its programs."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.spec import Rope
from npu_engine.models.towers.vision import PlacedTile
from npu_engine.pipelines.decoding.images import PromptImages
from npu_engine.pipelines.decoding.runner import write_tokens
from npu_engine.pipelines.decoding.sequence import DecodeSpan, Row
from npu_engine.pipelines.towers import run_pass

_CACHED_TOKENS = 4096  # Of recent tiles' features, for a request's other choices and later turns.


class ImageEncoder:
    def __init__(
        self, programs: Mapping[str, LoadedProgram], rope: Rope | None, rope_axes: Sequence[int]
    ) -> None:
        self._programs, self._rope, self._rope_axes = programs, rope, list(rope_axes)
        self._cache: OrderedDict[str, Array] = OrderedDict()  # Least recently used first.

    def work_for(self, span: DecodeSpan) -> Iterator[None] | None:
        """Only the tiles of this chunk, so one that the prefix cache covers is never encoded."""
        images = span.sequence.images
        for placed in images.within(span.start, span.end):
            if placed.tile.program is None:
                images.features[placed.key] = placed.tile.inputs["features"].numpy()
            elif placed.key in self._cache:
                self._cache.move_to_end(placed.key)
                images.features[placed.key] = self._cache[placed.key]
            elif placed.key not in images.features:
                return self._encode(placed, images)
        return None

    def write_inputs(self, program: LoadedProgram, rows: Sequence[Row]) -> None:
        if "embeddings" in program.inputs:
            program.write("embeddings", self._embed(rows))
        if "tokens" in program.inputs:
            write_tokens(program, rows)
        if "coordinates" in program.inputs:
            places = [each.images.coordinates(at) for each, at in rows]
            program.write("coordinates", np.array(places, np.int32))
        if "kv_end" in program.inputs:
            ends = [next((s[-1] for s in r.bidirectional_ranges if at in s), at) for r, at in rows]
            program.write("kv_end", np.array(ends, np.int32))
        if self._rope and self._rope_axes:
            points = np.array([each.images.coordinates(at) for each, at in rows], np.float32)
            # In doubles, so that a row's rounding cannot depend on its place in a vector.
            angles = (points[:, self._rope_axes] * self._rope.frequencies.numpy()).astype(float)
            both = (
                np.concatenate([np.cos(angles), np.sin(angles)], axis=1)
                * self._rope.attention_factor
            )
            program.write("rope_angles", both.astype(np.float32))

    def _embed(self, rows: Sequence[Row]) -> Array:
        """The tokens' embeddings, with the tiles' features in place of the image tokens'."""
        program = self._programs["embed"]
        write_tokens(program, rows)
        program.run(len(rows))
        embeddings, first = program.read("embeddings")[: len(rows)], 0
        for sequence, span in groupby(rows, lambda row: row.sequence):
            positions = [row.position for row in span]
            sequence.images.overlay(embeddings[first : first + len(positions)], positions[0])
            first += len(positions)
        return embeddings

    def _encode(self, placed: PlacedTile, images: PromptImages) -> Iterator[None]:
        tile, outputs = placed.tile, []
        program = self._programs[str(tile.program)]
        for run in range(tile.runs):
            inputs = {name: each.chunk(tile.runs)[run] for name, each in tile.inputs.items()}
            yield from run_pass(program, inputs, tile.rows)
            outputs.append(program.read("features").copy())
        order = np.arange(tile.tokens) if tile.order is None else tile.order.numpy()
        images.features[placed.key] = self._cache[placed.key] = np.concatenate(outputs)[order]
        while sum(map(len, self._cache.values())) > _CACHED_TOKENS:
            self._cache.popitem(last=False)

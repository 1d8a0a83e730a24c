"""Runs a decoder whose prefill takes embeddings, so that an image's can stand among them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.spec import ModelSpec
from npu_engine.tasks.generation.request import Request
from npu_engine.tasks.generation.runner import Choice, Row, Runner
from npu_engine.tasks.vision.pictures import TileEncoder

_KEPT_TOKENS = 4096  # Of recent images' features, for a request's other choices and later turns.


class VisionRunner(Runner):
    def __init__(
        self, spec: ModelSpec, programs: Mapping[str, LoadedProgram], *others: Any
    ) -> None:
        super().__init__(programs, *others)
        self._embed, self._tiles = programs["embed"], TileEncoder(programs, _KEPT_TOKENS)
        self._axes, self._rope = list(spec.rotary_axes), spec.layers[0].rope

    def encode(self, request: Request, start: int, end: int) -> bool:
        """Only the tiles of this chunk, so one that the prefix cache covers is never encoded."""
        if tile := self._tiles.missing(request.pictures.within(start, end)):
            self.before_running()
            self._tiles.advance(tile)
        return tile is not None

    def decode(self, rows: Sequence[Row], tokens: Sequence[int]) -> list[Choice]:
        self._write_places(self._bucket_for(len(rows)), rows)
        return super().decode(rows, tokens)

    def _write_chunk(self, request: Request, start: int, end: int) -> None:
        self._embed.write("tokens", np.array(request.tokens[start:end], np.int32))
        self._embed.run(end - start)
        embeddings = self._embed.read("embeddings")[: end - start]
        self._tiles.overlay(embeddings, start, request.pictures.within(start, end))
        self._prefill.write("embeddings", embeddings)
        self._write_places(self._prefill, [Row(request, at) for at in range(start, end)])

    def _write_places(self, program: LoadedProgram, rows: Sequence[Row]) -> None:
        if "horizons" in program.inputs:
            ends = [next((s[-1] for s in r.joint_spans if at in s), at) for r, at in rows]
            program.write("horizons", np.array(ends, np.int32))
        if self._axes and self._rope:
            places = np.array([r.pictures.coordinates(at) for r, at in rows], np.float32)
            # In doubles, so that a row's rounding cannot depend on its place in a vector.
            angles = (places[:, self._axes] * self._rope.frequencies.numpy()).astype(float)
            both = np.concatenate([np.cos(angles), np.sin(angles)], axis=1) * self._rope.gain
            program.write("given_angles", both.astype(np.float32))

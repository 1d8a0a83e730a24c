"""The encoder stage of an encoder-decoder: it writes cross-attention KV into a sequence's slot."""

from collections.abc import Iterator

import numpy as np

from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.attention import CROSS_TABLE
from npu_engine.pipelines.decoding.sequence import DecodeSpan, EncoderInput


class CrossEncoder:
    def __init__(self, program: LoadedProgram) -> None:
        self._program = program
        self._key_in_slot: dict[int, str] = {}

    def work_for(self, span: DecodeSpan) -> Iterator[None] | None:
        given, (slot,) = span.sequence.encoder_input, span.sequence.block_tables[CROSS_TABLE]
        assert given is not None
        return None if self._key_in_slot.get(slot) == given.key else self._encode(given, slot)

    def _encode(self, given: EncoderInput, slot: int) -> Iterator[None]:
        self._key_in_slot.pop(slot, None)
        inputs = {
            "positions": np.arange(given.length, dtype=np.int32),
            "kv_end": np.full(given.length, given.length - 1, np.int32),
            CROSS_TABLE: np.array([[slot]], np.int32),
            **given.tensors,
        }
        for name, values in inputs.items():
            self._program.write(name, values)
        yield from self._program.run_in_segments(given.length)
        self._key_in_slot[slot] = given.key

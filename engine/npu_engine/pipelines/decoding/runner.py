"""Lays a step's spans end to end as a program's rows, runs it, and reads back the samples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.attention import STATE_TABLE
from npu_engine.models.stack import ATTENTION_WEIGHTS
from npu_engine.pipelines.decoding.adapters import AdapterStore
from npu_engine.pipelines.decoding.policy import Sample
from npu_engine.pipelines.decoding.sampler import HeadIO
from npu_engine.pipelines.decoding.sequence import DecodeSequence, DecodeSpan, Row
from npu_engine.scheduling.windows import StateCache

# Gives a program what stands at each row: a token, an embedding or a vector of features.
InputWriter = Callable[[LoadedProgram, Sequence[Row]], None]

# The inputs that a program may have, whatever its pipeline.
_ROW_INPUTS: dict[str, Callable[[Row], int]] = {
    "positions": lambda row: row.position,
    "cache_padding": lambda row: row.sequence.padding_before(row.position),
    "adapters": lambda row: row.sequence.adapter_id,
    "encoder_end": lambda row: row.sequence.num_prompt_tokens - 1,
    "wants_weights": lambda row: ATTENTION_WEIGHTS in row.sequence.policy.wanted_outputs,
}


def write_tokens(program: LoadedProgram, rows: Sequence[Row]) -> None:
    program.write("tokens", np.array([row.token for row in rows], np.int32))


class Runner:
    def __init__(
        self,
        programs: Mapping[str, LoadedProgram],
        write_inputs: InputWriter,
        head: HeadIO,
        adapters: AdapterStore | None,
        scratch_blocks: Mapping[str, int],
        states: StateCache | None,
    ) -> None:
        self.before_running: Callable[[], None] = lambda: None  # Called once inputs are written.
        self._prefill, self._head_program = programs["prefill"], programs["head"]
        self._image_prefill = programs.get("prefill_image")
        buckets = [program for name, program in programs.items() if name.startswith("decode")]
        self._decode_buckets = sorted(buckets, key=lambda program: program.rows)
        self._write_inputs, self._head = write_inputs, head
        self._adapters, self._scratch_blocks, self._states = adapters, scratch_blocks, states
        # What the last decode step wrote. Most steps have the same, and each write saved counts:
        # Python runs slowly after the weights have swept through the caches.
        self._last_sequences: list[DecodeSequence[Any]] = []
        self._last_tables: list[list[int]] = []

    def run_decode(self, spans: Sequence[DecodeSpan]) -> list[Sample]:
        """Spans of decoding sequences alone. One program gives a sample for every row."""
        rows = _rows_of(spans)
        program = next(each for each in self._decode_buckets if each.rows >= len(rows))
        sequences = [row.sequence for row in rows]
        tables = [blocks.copy() for each in sequences for blocks in each.block_tables.values()]
        if is_new_batch := sequences != self._last_sequences:
            self._head.write_settings(program, rows)
        if is_new_batch or tables != self._last_tables:
            self._write_tables(program, spans)
        self._last_sequences, self._last_tables = sequences, tables
        self._write_inputs(program, rows)
        self._head.write_adjustments(program, rows)
        self._run(program, rows)
        return self._read_samples(program, rows)

    def run_mixed(self, spans: Sequence[DecodeSpan]) -> list[Sample]:
        """Any spans. The head runs afterwards, and only on the rows that policies need."""
        self._last_sequences = []  # One that has restarted has new settings.
        # Every admission starts with a chunk, so decode steps find their adapters in place.
        for sequence, _, _ in spans:
            if self._adapters and sequence.adapter:
                self._adapters.install(sequence.adapter, sequence.adapter_id - 1)
        body, head, rows = self._prefill, self._head_program, _rows_of(spans)
        sequence, start = rows[0]
        if self._image_prefill and any(start in each for each in sequence.bidirectional_ranges):
            body = self._image_prefill
        self._write_tables(body, spans)
        self._write_inputs(body, rows)
        self._run(body, rows)

        sampled = [i for i, row in enumerate(rows) if row.position >= row.sequence.first_sampled]
        samples = []
        for first in range(0, len(sampled), head.rows):
            indices = sampled[first : first + head.rows]
            some = [rows[index] for index in indices]
            head.write("hidden", body.read("hidden")[indices])
            self._head.write_settings(head, some)
            self._head.write_adjustments(head, some)
            self._run(head, some)
            samples += self._read_samples(head, some)
        for index, sample in zip(sampled, samples, strict=True):
            sample.outputs |= _wanted_outputs(body, index, rows[index])
        return samples

    def _run(self, program: LoadedProgram, rows: Sequence[Row]) -> None:
        for name, value_of in _ROW_INPUTS.items():
            if name in program.inputs:
                program.write(name, np.array([value_of(row) for row in rows], np.int32))
        if self._states and STATE_TABLE in program.inputs:
            program.write(STATE_TABLE, np.array(self._states.route(rows), np.int32))
        self.before_running()
        program.run(len(rows))

    def _read_samples(self, program: LoadedProgram, rows: Sequence[Row]) -> list[Sample]:
        samples = self._head.read(program, rows)
        for index, row in enumerate(rows):
            if row.sequence.policy.wanted_outputs:
                samples[index].outputs = _wanted_outputs(program, index, row)
        return samples

    def _write_tables(self, program: LoadedProgram, spans: Sequence[DecodeSpan]) -> None:
        """An NPU's prefill has one table for its chunk. Other programs have one for each row."""
        for name, (batch, width) in program.table_shapes.items():
            scratch = self._scratch_blocks.get(name)  # An NPU wants it in the padding rows.
            heights = [end - start if batch > 1 else 1 for _, start, end in spans]
            table = np.full((sum(heights) if scratch is None else batch, width), scratch or 0, "i4")
            first = 0
            for span, height in zip(spans, heights, strict=True):
                blocks = span.sequence.block_tables[name]
                table[first : first + height, : len(blocks)] = blocks
                first += height
            program.write(name, table)


def _rows_of(spans: Sequence[DecodeSpan]) -> list[Row]:
    return [Row(sequence, at) for sequence, start, end in spans for at in range(start, end)]


def _wanted_outputs(program: LoadedProgram, index: int, row: Row) -> dict[str, Array]:
    wanted = (
        name for name in program.outputs if name.startswith(row.sequence.policy.wanted_outputs)
    )
    return {name: program.read(name)[index].copy() for name in wanted}

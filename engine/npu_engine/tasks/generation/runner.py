"""Fills the programs' inputs from requests, runs them, and reads back tokens."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npu_engine.device.ops.sampling import ADJUSTED, MASKED, UNADJUSTED
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.attention import SOURCE_TABLE
from npu_engine.tasks.adapters.store import AdapterStore
from npu_engine.tasks.generation.request import Request
from npu_engine.tasks.generation.results import TokenLogprob
from npu_engine.tasks.generation.sources import SourceEncoder

_NOT_FORCED = -1


class Row(NamedTuple):
    """A position of a request, after which a token is wanted."""

    request: Request
    position: int

    @property
    def in_prompt(self) -> bool:
        """Whether the next token is given, and is only to be scored."""
        return self.position + 1 < self.request.answer_start

    @property
    def adjustment(self) -> int:
        if self.in_prompt or not self.request.is_adjusted:
            return UNADJUSTED
        return ADJUSTED if self.request.is_penalized else MASKED

    @property
    def top_count(self) -> int | None:
        params = self.request.params
        return params.prompt_logprobs if self.in_prompt else params.logprobs


class Choice(NamedTuple):
    token: int
    logprob: TokenLogprob | None
    sound: bool  # False if the logits held NaN or infinity.


class Runner:
    def __init__(
        self,
        programs: Mapping[str, LoadedProgram],
        table_widths: Mapping[str, int],
        adapters: AdapterStore | None,
        scratch_blocks: Mapping[str, int],
    ) -> None:
        self._scratch_blocks = scratch_blocks
        # Called when a program's inputs are ready.
        self.before_running: Callable[[], None] = lambda: None
        self._prefill = programs["prefill"]
        self._head = programs["head"]
        decoders = [program for name, program in programs.items() if name.startswith("decode")]
        self._decoders = sorted(decoders, key=lambda program: program.rows)
        self._encoder = SourceEncoder(programs["encode"]) if "encode" in programs else None
        self._table_widths = table_widths
        self._adapters = adapters
        # The last decode step's requests and blocks. Most steps have the same, and each write
        # saved counts: Python runs slowly after the weights have swept through the caches.
        self._last_requests: list[Request] = []
        self._last_blocks: dict[str, list[list[int]]] = {}

    def encode(self, request: Request, start: int, end: int) -> bool:
        """Spend a turn on what an encoder must make for that chunk. False if nothing is left."""
        if not (self._encoder and request.source):
            return False
        (slot,) = request.blocks[SOURCE_TABLE]
        if self._encoder.holds(request.source, slot):
            return False
        self.before_running()
        self._encoder.advance(request.source, slot)
        return True

    def prefill(self, request: Request, start: int, end: int, wanted: range) -> list[Choice]:
        """Compute a chunk, and run the head on the `wanted` positions of it."""
        self._write_chunk(request, start, end)
        self._prefill.write("positions", np.arange(start, end, dtype=np.int32))
        self._write_tables(self._prefill, self._blocks_of([request]))
        self._write_holdings(self._prefill, [request] * (end - start))
        # Every admission starts with a chunk, so decode steps find their adapters in place.
        if self._adapters and request.adapter:
            self._adapters.install(request.adapter, request.adapter_id - 1)
        self.before_running()
        self._prefill.run(end - start)
        if request.observes:
            _show(self._prefill, [Row(request, position) for position in range(start, end)])
        if end == len(request.tokens):
            self._last_requests = []  # One that starts over has new settings.

        hidden = self._prefill.read("hidden")
        choices = []
        for first in wanted[:: self._head.rows]:
            positions = range(first, min(first + self._head.rows, wanted.stop))
            rows = [Row(request, position) for position in positions]
            self._head.write("hidden", hidden[positions.start - start : positions.stop - start])
            _write_settings(self._head, rows)
            self._write_holdings(self._head, [request] * len(rows))
            choices += self._choose(self._head, rows)
        return choices

    def decode(self, rows: Sequence[Row], tokens: Sequence[int]) -> list[Choice]:
        """Compute each row's token, in the smallest bucket that fits."""
        program = self._bucket_for(len(rows))
        requests = [row.request for row in rows]
        blocks = self._blocks_of(requests)
        if requests != self._last_requests:
            _write_settings(program, rows)
        if blocks != self._last_blocks:
            self._write_tables(program, blocks)
        self._last_requests, self._last_blocks = requests, blocks
        self._write_holdings(program, requests)
        program.write("tokens", np.array(tokens, np.int32))
        return self._choose(program, rows)

    def _bucket_for(self, rows: int) -> LoadedProgram:
        return next(program for program in self._decoders if program.rows >= rows)

    def _write_chunk(self, request: Request, start: int, end: int) -> None:
        self._prefill.write("tokens", np.array(request.tokens[start:end], np.int32))

    def _blocks_of(self, requests: Sequence[Request]) -> dict[str, list[list[int]]]:
        return {name: [r.blocks[name].copy() for r in requests] for name in self._table_widths}

    def _write_tables(self, program: LoadedProgram, blocks: Mapping[str, list[list[int]]]) -> None:
        scratch = {} if program is self._prefill else self._scratch_blocks
        write_tables(program, self._table_widths, blocks, scratch)

    def _write_holdings(self, program: LoadedProgram, requests: Sequence[Request]) -> None:
        """What each row's slots hold."""
        if self._adapters:
            program.write("adapters", np.array([r.adapter_id for r in requests], np.int32))
        if "source_ends" in program.inputs:
            ends = [r.source.length - 1 for r in requests if r.source]
            program.write("source_ends", np.array(ends, np.int32))
        if "watched" in program.inputs:
            program.write("watched", np.array([r.watches_attention for r in requests], np.int32))

    def _choose(self, program: LoadedProgram, rows: Sequence[Row]) -> list[Choice]:
        """Run a program that ends in the head."""
        program.write("positions", np.array([row.position for row in rows], np.int32))
        for index, row in enumerate(rows):
            if row.adjustment != UNADJUSTED:
                ahead = row.position + 1 - len(row.request.tokens)
                for name, wide in row.request.wide_inputs(ahead).items():
                    program.write(name, wide, index)
        self.before_running()
        program.run(len(rows))
        _show(program, rows)

        tokens = program.read("chosen")[: len(rows)].tolist()
        sound = program.read("sound")[: len(rows)].tolist()
        return [
            Choice(token, _read_logprob(program, index, token, row.top_count), bool(sound[index]))
            for index, (row, token) in enumerate(zip(rows, tokens, strict=True))
        ]


def write_tables(
    program: LoadedProgram,
    widths: Mapping[str, int],
    blocks: Mapping[str, list[list[int]]],
    scratch: Mapping[str, int],
) -> None:
    """With `scratch` blocks, the padding rows are written too."""
    for name, width in widths.items():
        rows = program.rows if scratch else len(blocks[name])
        table = np.full((rows, width), scratch.get(name, 0), np.int32)
        for row, ids in zip(table, blocks[name], strict=False):
            row[: len(ids)] = ids
        program.write(name, table)


def _show(program: LoadedProgram, rows: Sequence[Row]) -> None:
    for index, (request, position) in enumerate(rows):
        if request.observes:
            request.observe(position, {name: program.read(name)[index] for name in program.outputs})


def _read_logprob(
    program: LoadedProgram, row: int, token: int, count: int | None
) -> TokenLogprob | None:
    if count is None:
        return None
    ids, values = (program.read(name)[row, :count].tolist() for name in ("top_ids", "top"))
    return TokenLogprob(
        token, float(program.read("logprob")[row]), list(zip(ids, values, strict=True))
    )


def _write_settings(program: LoadedProgram, rows: Sequence[Row]) -> None:
    """The head's inputs that stay the same while a request decodes."""
    params = [row.request.params for row in rows]
    integers = {
        "forced": [r.request.tokens[r.position + 1] if r.in_prompt else _NOT_FORCED for r in rows],
        "top_k": [min(each.top_k, 2**31 - 1) for each in params],
        "adjusted": [row.adjustment for row in rows],
        "scored": [row.top_count is not None for row in rows],
    }
    for name, values in integers.items():
        program.write(name, np.array(values, np.int32))
    for name in ("temperature", "top_p", "min_p", "repetition_penalty"):
        program.write(name, np.array([getattr(each, name) for each in params], np.float32))
    program.write("seed", np.array([row.request.seed for row in rows], np.int64))

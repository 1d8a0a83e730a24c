"""Fills the programs' inputs from requests, runs them, and reads back tokens."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.device.runtime import LoadedProgram
from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.tasks.generation.request import Request
from npu_engine.tasks.generation.results import TokenLogprob

_NOT_FORCED = -1


class Row(NamedTuple):
    """A position of a request, after which a token is wanted."""

    request: Request
    position: int

    @property
    def in_prompt(self) -> bool:
        """Whether the next token is given, and is only to be scored."""
        return self.position + 1 < self.request.prompt_tokens

    @property
    def top_count(self) -> int | None:
        params = self.request.params
        return params.prompt_logprobs if self.in_prompt else params.logprobs


class Choice(NamedTuple):
    token: int
    logprob: TokenLogprob | None
    sound: bool  # False if the logits held NaN or infinity.


class Runner:
    def __init__(self, programs: Mapping[str, LoadedProgram], table_width: int) -> None:
        self._prefill = programs["prefill"]
        self._head = programs["head"]
        decoders = [program for name, program in programs.items() if name.startswith("decode")]
        self._decoders = sorted(decoders, key=lambda program: program.rows)
        self._table_width = table_width

    def prefill(self, request: Request, start: int, end: int, wanted: range) -> list[Choice]:
        """Compute a chunk, and run the head on the `wanted` positions of it."""
        self._prefill.write("tokens", np.array(request.tokens[start:end], np.int32))
        self._prefill.write("positions", np.arange(start, end, dtype=np.int32))
        self._prefill.write("block_table", self._block_tables([request]))
        self._prefill.run(end - start)

        hidden = self._prefill.read("hidden")
        choices = []
        for first in wanted[:: self._head.rows]:
            positions = range(first, min(first + self._head.rows, wanted.stop))
            self._head.write("hidden", hidden[positions.start - start : positions.stop - start])
            choices += _choose(self._head, [Row(request, position) for position in positions])
        return choices

    def decode(self, rows: Sequence[Row], tokens: Sequence[int]) -> list[Choice]:
        """Compute each row's token, in the smallest bucket that fits."""
        program = next(program for program in self._decoders if program.rows >= len(rows))
        program.write("tokens", np.array(tokens, np.int32))
        program.write("block_table", self._block_tables([row.request for row in rows]))
        return _choose(program, rows)

    def _block_tables(self, requests: Sequence[Request]) -> Array:
        tables = np.zeros((len(requests), self._table_width), np.int32)
        for table, request in zip(tables, requests, strict=True):
            blocks = request.blocks[PagedCache.name]
            table[: len(blocks)] = blocks
        return tables


def _choose(program: LoadedProgram, rows: Sequence[Row]) -> list[Choice]:
    """Run a program that ends in the head."""
    top_counts = [row.top_count for row in rows]
    _write_sampling(program, rows)
    program.write("scored", np.array([count is not None for count in top_counts], np.int32))
    program.run(len(rows))

    tokens = program.read("chosen")[: len(rows)].tolist()
    sound = program.read("sound")[: len(rows)].tolist()
    choices = []
    for index, (token, count) in enumerate(zip(tokens, top_counts, strict=True)):
        logprob = None
        if count is not None:
            ids, values = (
                program.read(name)[index, :count].tolist() for name in ("top_ids", "top")
            )
            top = list(zip(ids, values, strict=True))
            logprob = TokenLogprob(token, float(program.read("logprob")[index]), top)
        choices.append(Choice(token, logprob, bool(sound[index])))
    return choices


def _write_sampling(program: LoadedProgram, rows: Sequence[Row]) -> None:
    params = [row.request.params for row in rows]
    adjusted = [row.request.is_adjusted and not row.in_prompt for row in rows]
    integers = {
        "positions": [row.position for row in rows],
        "forced": [r.request.tokens[r.position + 1] if r.in_prompt else _NOT_FORCED for r in rows],
        "top_k": [min(each.top_k, 2**31 - 1) for each in params],
        "adjusted": adjusted,
    }
    for name, values in integers.items():
        program.write(name, np.array(values, np.int32))
    for name in ("temperature", "top_p", "min_p", "repetition_penalty"):
        program.write(name, np.array([getattr(each, name) for each in params], np.float32))
    program.write("seed", np.array([row.request.seed for row in rows], np.int64))
    for index, row in enumerate(rows):
        if adjusted[index]:
            for name, wide in row.request.adjustments.inputs().items():
                program.write(name, wide, index)

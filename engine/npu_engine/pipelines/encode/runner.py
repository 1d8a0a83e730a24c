"""Runs an encoder of tokens. Inputs lie end to end in a program's rows, so none is padded.

An input's pages are consecutive and each row names the first, so memory is linear in length. A
decoder used as an encoder takes a long input in chunks, as prefill does.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from npu_engine.compiler.link import link
from npu_engine.compiler.trace import TracedModule
from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Array
from npu_engine.device.ops import PAGE
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.attention import FIRST_BLOCK
from npu_engine.models.encoder import Encoder
from npu_engine.models.spec import StackSpec
from npu_engine.npu.rules import runs_as_prefill
from npu_engine.pipelines.tracing import INT, ROWS, trace_body, vectors
from npu_engine.runtime.batching import BatchItem

BATCH_ROWS = 512
BATCH_ITEMS = 64
READOUT_ROWS = 32


@dataclass(eq=False)
class TextItem(BatchItem):
    tokens: Array
    types: Array
    pick: Callable[[Array], Array]  # From its hidden states, the rows that its result comes from.
    # If given, each of those goes through the head and then through this, which must copy it.
    reduce: Callable[[Array], Array] | None = None
    # The program's other outputs that it wants, by name. The runner fills them in.
    extras: dict[str, Array] = field(default_factory=dict)


def pages_needed(spec: StackSpec) -> int:
    """Each input starts on a page of its own."""
    return -(-max(spec.context, BATCH_ROWS) // PAGE) + BATCH_ITEMS


def compile_programs(encoder: Encoder, config: ModelConfig) -> list[Program]:
    spec = encoder.spec
    given = {
        "tokens": INT,
        "positions": INT,
        **({"types": INT} if spec.tokens.segment_types else {}),
    }
    segments = [
        TracedModule(encoder, "embed", given, ["embeddings"]),
        trace_body(encoder, "body", {FIRST_BLOCK: 1}),
    ]
    rows = config.prefill_chunk_size if spec.causal else max(spec.context, BATCH_ROWS)
    sizes = (1, rows) if runs_as_prefill(spec, config) else (rows, 1)
    programs = [link("encode", segments, dict(zip(ROWS, sizes, strict=True)), pausable=True)]
    if encoder.readout.specs:
        readout = TracedModule(encoder, "readout", {"hidden": vectors(spec.width)}, ["result"])
        programs.append(link("readout", [readout], {"batch": READOUT_ROWS, "tokens": 1}))
    return programs


class TextRunner:
    batch_rows = BATCH_ROWS

    def __init__(
        self, programs: Mapping[str, LoadedProgram], spec: StackSpec, is_prefill: bool
    ) -> None:
        self.batch_items = 1 if is_prefill else BATCH_ITEMS
        self._programs = programs
        self._window = spec.longest_window

    def run(self, items: Sequence[TextItem]) -> Iterator[None]:
        program = self._programs["encode"]
        lengths = np.array([item.length for item in items], np.int32)
        pages = -(-lengths // PAGE)
        first_pages = (pages.cumsum() - pages).astype(np.int32)
        owners = np.repeat(np.arange(len(items)), lengths)
        starts = (lengths.cumsum() - lengths).astype(np.int32)
        positions = np.arange(len(owners), dtype=np.int32) - starts[owners]
        by_row = {
            "tokens": np.concatenate([item.tokens for item in items]),
            "types": np.concatenate([item.types for item in items]),
            "positions": positions,
            "window_end": np.minimum(positions + self._window, lengths[owners]) - 1,
        }
        by_item = {
            "kv_end": lengths - 1,
            "wants_weights": np.array([bool(item.extras) for item in items], np.int32),
            FIRST_BLOCK: first_pages[:, None],
        }

        wanted = {"hidden"}.union(*(item.extras for item in items))
        chunks: dict[str, list[Array]] = {name: [] for name in wanted}
        for first in range(0, len(owners), program.rows):
            rows = slice(first, first + program.rows)
            for name in program.inputs:
                values = by_row[name][rows] if name in by_row else by_item[name][owners[rows]]
                program.write(name, values[: program.table_shapes.get(name, values.shape)[0]])
            yield from program.run_in_segments(len(owners[rows]))
            for name in wanted:
                chunks[name].append(program.read(name)[: len(owners[rows])].copy())

        outputs = {
            name: np.split(np.concatenate(parts), starts[1:]) for name, parts in chunks.items()
        }
        for index, item in enumerate(items):
            item.result = item.pick(outputs["hidden"][index])
            item.extras = {name: outputs[name][index] for name in item.extras}
        yield from self._read_out(items)

    def _read_out(self, items: Sequence[TextItem]) -> Iterator[None]:
        rows = [(item, row) for item in items if item.reduce for row in item.result]
        results: dict[TextItem, list[Array]] = {item: [] for item, _ in rows}
        for first in range(0, len(rows), READOUT_ROWS):
            program, piece = self._programs["readout"], rows[first : first + READOUT_ROWS]
            program.write("hidden", np.stack([row for _, row in piece]))
            program.run(len(piece))
            for (item, _), output in zip(piece, program.read("result"), strict=False):
                assert item.reduce is not None
                results[item].append(item.reduce(output))
            yield
        for item, reduced in results.items():
            item.result = np.stack(reduced)

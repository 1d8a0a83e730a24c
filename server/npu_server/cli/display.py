"""One line a model at the foot of the terminal, while models load. Logs scroll above it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from npu_server.http import logs
from npu_server.settings import Settings
from npu_server.startup import named_models

if TYPE_CHECKING:
    from npu_engine import Progress

_BAR_WIDTH = 16
_BESIDE_NAME = 2 + 12 + _BAR_WIDTH + 1 + 18  # The mark, the stage, the bar and the amount.
_MARKS = {"ready": Text("✓", "green"), "failed": Text("✗", "red")}


class _Board:
    def __init__(self, names: list[str], console: Console) -> None:
        self._console = console
        self._latest: dict[str, Progress | None] = dict.fromkeys(names)
        self._spinner = Spinner(
            "dots" if console.encoding.startswith("utf") else "line", style="cyan"
        )

    def update(self, progress: "Progress") -> None:
        self._latest[progress.model] = progress

    def __rich__(self) -> Table:
        rows = dict(self._latest)  # Reports come from other threads.
        longest = max(map(len, rows), default=0)
        width = max(min(longest, self._console.width - _BESIDE_NAME - 1), 12)
        sizes = (1, width, 11, _BAR_WIDTH, None)
        table = Table.grid(*(Column(width=size, no_wrap=True) for size in sizes), padding=(0, 1))
        for name, progress in rows.items():
            table.add_row(*self._cells(_fitted(name, width), progress))
        return table

    def _cells(self, name: Text, progress: "Progress | None") -> list[RenderableType]:
        stage = progress.stage if progress else "starting"
        mark = _MARKS.get(stage, self._spinner)
        cells: list[RenderableType] = [mark, name, Text(stage, "dim" * (stage == "waiting"))]
        if not (progress and progress.total):
            return cells
        done, total = progress.done, progress.total
        amount = f"{done / total:.0%}"
        amount += f" of {format_size(total)}" if stage == "downloading" else ""
        return [*cells, ProgressBar(total, done, width=_BAR_WIDTH), amount]


@contextmanager
def showing_progress(settings: Settings) -> Iterator[Callable[["Progress"], None]]:
    """Yields the engine's listener. Where there is no terminal, the logs are all that is shown."""
    console = Console(stderr=True, soft_wrap=True, markup=False, highlight=False, emoji=False)
    if not (sys.stderr.isatty() and console.is_interactive and logs.is_text(settings.log_format)):
        yield lambda _: None
        return
    board = _Board(
        [name for _, name, own in named_models(settings) if not own.get("lazy")], console
    )
    with Live(board, console=console, refresh_per_second=8, redirect_stdout=False):
        yield board.update


def format_size(nbytes: int) -> str:
    if nbytes >= 2**30:
        return f"{nbytes / 2**30:.1f} GiB"
    return f"{nbytes / 2**20:.1f} MiB" if nbytes >= 2**20 else f"{nbytes / 2**10:.1f} KiB"


def _fitted(name: str, width: int) -> Text:
    """Paths and hub ids differ most at their ends."""
    name = " ".join(logs.printable(name).split())
    return Text(name if len(name) <= width else "…" + name[1 - width :])

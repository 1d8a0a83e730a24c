"""How far each model is on its way to being served.

Whoever loads a model wraps the work in `reporting`. The code that it calls then reports on that
model without being told which it is, or who listens.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Literal, TypeVar

Stage = Literal["waiting", "downloading", "converting", "compiling", "ready", "failed"]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Progress:
    model: str
    stage: Stage
    done: int = 0  # Bytes while downloading, and otherwise steps.
    total: int | None = None  # None where the stage's length is not known.


# It is called often and from any thread, so it must be quick.
ProgressListener = Callable[[Progress], None]

_current: ContextVar[tuple[str, ProgressListener | None]] = ContextVar("model", default=("", None))


@contextmanager
def reporting(model: str, listener: ProgressListener | None) -> Iterator[None]:
    """Reports made inside are about `model`. An exception reports that it has failed."""
    token = _current.set((model, listener))
    try:
        yield
    except Exception:
        report("failed")
        raise
    finally:
        _current.reset(token)


def report(stage: Stage, done: int = 0, total: int | None = None) -> None:
    model, listener = _current.get()
    if listener:
        listener(Progress(model, stage, done, total))


def download_reporter(total: int) -> Callable[[int], None]:
    """Takes the bytes so far, and may be called from a library's threads."""
    context = copy_context()
    return lambda done: context.copy().run(report, "downloading", done, total)


def track(items: Collection[Item], stage: Stage) -> Iterator[Item]:
    """Yields the items, and reports how many have been dealt with."""
    for done, item in enumerate(items):
        report(stage, done, len(items))
        yield item
    report(stage, len(items), len(items))

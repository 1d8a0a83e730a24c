"""What the engine's loop knows of a piece of work, and of the worker that does it."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from npu_engine.errors import EngineError, GenerationError, InvalidRequestError, summarize
from npu_engine.runtime.stats import ModelStats

logger = logging.getLogger(__name__)

# After this long, an encoder pauses so that other work gets the device.
TURN_SECONDS = 0.02

Result = TypeVar("Result")


class Job:
    """Once it is submitted, only the engine may change it, until its last part."""

    model: str  # The base model's name.
    priority = 0  # Among one model's jobs, lower goes first.
    client: Hashable = None  # Who asked. Clients have equal shares of a full queue, and a batch.
    gives_way = False  # If so, it ends with an OverloadedError once any model has other work.
    nbytes = 0  # About what it holds on the host until its result has been read.
    submitted = False
    started_at: float | None = None  # When it left the queue, by `time.monotonic`.
    owner: Hashable = None  # Jobs that were submitted together have the same one.

    def mark_started(self) -> None:
        self.started_at = self.started_at or time.monotonic()


class ResultJob(Job, ABC, Generic[Result]):
    """A job whose outcome is a value, and not a stream of text."""

    @abstractmethod
    def result(self) -> Result:
        """Once it has ended. The work of building it is left to the caller's thread."""


class Part(Protocol):
    """What a job reports after a step."""

    @property
    def is_last(self) -> bool: ...

    @property
    def error(self) -> EngineError | None: ...


@dataclass(frozen=True)
class End:
    """A last part that says only how the job ended."""

    error: EngineError | None = None
    is_last = True


@dataclass(frozen=True)
class Progress:
    """A part that says only that there is news in the job."""

    error = None
    is_last = False


Update = tuple[Any, Part]  # A job, and its part.
# Called on the engine's thread, once a step, with all that the step made for it. It must be quick.
UpdateListener = Callable[[list[Update]], object]


class Worker(Protocol):
    """One model's share of the loop."""

    def add(self, job: Any) -> None: ...

    def remove(self, job: Any) -> None:
        """Drop a job that was aborted."""

    def step(self, before_running: Callable[[], None]) -> list[Update]:
        """Do one piece of work, if there is any. If it fails, so do its jobs, and no others.

        It calls `before_running` just before the device runs, which sends the last step's parts.
        """

    def stats(self) -> ModelStats:
        """Any thread may ask."""


def run_for_a_turn(work: Iterator[None]) -> bool:
    """Continue work that yields wherever it may pause. True once it has ended."""
    deadline = time.monotonic() + TURN_SECONDS
    return all(time.monotonic() < deadline for _ in work)


def step_error(error: Exception) -> EngineError:
    """What to tell a job's caller. An error that nobody foresaw is logged too."""
    if isinstance(error, GenerationError | InvalidRequestError):
        return error
    logger.error("A step failed.", exc_info=error)
    return GenerationError(f"The step failed: {summarize(error)}.")


def non_finite_error() -> GenerationError:
    return GenerationError("The model's results are not finite; its weights may be damaged.")

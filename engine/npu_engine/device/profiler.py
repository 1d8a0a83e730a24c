"""Writes a trace that Perfetto opens, in Chrome's JSON form, as the work happens."""

import json
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from npu_engine.errors import LoadError

logger = logging.getLogger(__name__)

MAX_BYTES = 256 << 20


class Profiler:
    """Only the engine's thread records. A trace that was never closed still opens."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:  # An earlier trace is kept until the first event, so a failed start loses nothing.
            self._file = Path(path).expanduser().open("a")
        except OSError as error:
            raise LoadError(f"Cannot write the profile: {error}; check --profile.") from error
        self._start = time.perf_counter()
        self._written, self._is_on = 0, False

    def start(self) -> None:
        """Nothing is recorded before this."""
        self._is_on = True

    @contextmanager
    def span(self, name: str, kind: str, **details: object) -> Iterator[None]:
        start = self.now()
        try:
            yield
        finally:
            self._add([_event("X", name, cat=kind, ts=start, dur=self.now() - start, args=details)])

    def instructions(self, names: Sequence[str], start: int, ends: Sequence[int]) -> None:
        """A run of them from `start`, with the microseconds from there to the end of each."""
        self._add(
            [
                _event("X", name, cat="instruction", ts=start + begin, dur=end - begin)
                for name, begin, end in zip(names, [0, *ends], ends, strict=False)
            ]
        )

    def count(self, name: str, values: Mapping[str, float]) -> None:
        self._add([_event("C", name, ts=self.now(), args=values)])

    def now(self) -> int:
        return int(1e6 * (time.perf_counter() - self._start))

    def close(self) -> None:
        with suppress(OSError, ValueError), self._file:
            if self._written or not self._file.tell():
                self._file.write("]\n" if self._written else "[]\n")

    def _add(self, events: list[dict[str, object]]) -> None:
        if not self._is_on or self._file.closed:
            return
        if not self._written:
            with suppress(OSError):  # It may be a pipe.
                self._file.truncate(0)
            events = [_event("M", "process_name", args={"name": "npuserve"}), *events]
        text = json.dumps(events, separators=(",", ":"))[1:-1]
        self._write((",\n" if self._written else "[") + text)

    def _write(self, text: str) -> None:
        try:
            self._written += self._file.write(text)
            self._file.flush()
            if self._written > MAX_BYTES:
                raise OSError(f"it has reached {MAX_BYTES >> 20} MiB")
        except OSError as error:
            logger.warning("The profile ends here: %s.", error)
            self.close()


def _event(phase: str, name: str, **fields: object) -> dict[str, object]:
    return {"ph": phase, "name": name, "pid": 1, "tid": 1, **fields}

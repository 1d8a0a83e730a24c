"""Notices a step that does not return."""

import threading
from collections.abc import Callable

_LOOKS = 10


class Watchdog:
    """Steps run inside `with watchdog`. It calls `on_stuck` once, on a thread of its own."""

    def __init__(self, seconds: float | None, on_stuck: Callable[[], None]) -> None:
        self._steps = 0  # Odd while one runs.
        self._dismissed = threading.Event()
        self.thread = threading.Thread(
            target=self._watch, args=(seconds, on_stuck), name="npuserve-watchdog", daemon=True
        )
        if seconds is not None:
            self.thread.start()

    def __enter__(self) -> None:
        self._steps += 1

    def __exit__(self, *_: object) -> None:
        self._steps += 1

    def dismiss(self) -> None:
        self._dismissed.set()

    def _watch(self, seconds: float, on_stuck: Callable[[], None]) -> None:
        """It counts looks, not time, so a process that was suspended is not taken for stuck."""
        seen, looks = 0, 0
        while not self._dismissed.wait(min(seconds / _LOOKS, threading.TIMEOUT_MAX)):
            step = self._steps
            seen, looks = step, looks + 1 if step == seen and step % 2 else 0
            if looks == _LOOKS:
                on_stuck()
                return

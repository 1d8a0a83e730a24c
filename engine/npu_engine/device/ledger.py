"""The host's memory, which all models share, whatever device they are held to."""

import threading
from collections import Counter

from npu_engine.errors import OutOfMemoryError


def format_bytes(nbytes: int) -> str:
    return f"{nbytes / 2**30:.1f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:.1f} MiB"


class Ledger:
    """Any thread may use it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = self.free = capacity
        self._held = Counter[str]()
        self._lock = threading.RLock()  # A finalizer may give memory back at any moment.

    def held(self, model: str) -> int:
        return self._held[model]

    def reserve(self, model: str, nbytes: int, purpose: str) -> None:
        with self._lock:
            if nbytes > self.free:
                raise OutOfMemoryError(
                    f"too little memory for {purpose}: {format_bytes(nbytes)} needed, "
                    f"{format_bytes(self.free)} free"
                )
            self.free -= nbytes
            self._held[model] += nbytes

    def release(self, model: str) -> None:
        """All that the model holds."""
        with self._lock:
            self.free += self._held.pop(model, 0)

"""Keeps a load or an unload from holding up the other threads of this interpreter."""

import ctypes
import gc
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A step takes the GIL back many times, and by default waits 5 ms for a busy thread each time.
_SWITCH_SECONDS = 0.0002
_NEVER = 2**31 - 1

_turn = threading.Lock()


@contextmanager
def giving_way() -> Iterator[None]:
    """For long work in Python while requests are served. One thread at a time does such work.

    Building a network sets hooks that all threads share, so two could not be built at once anyway.
    """
    with _turn:
        interval, (young, middle, old) = sys.getswitchinterval(), gc.get_threshold()
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.set_threshold(young, middle, _NEVER)  # A full collection stops every thread.
        try:
            yield
        finally:
            sys.setswitchinterval(interval)
            gc.set_threshold(young, middle, old)


def collect_garbage() -> None:
    """Frozen objects too, since a model may be among them. It stops every thread for a while."""
    was_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()
    gc.collect()
    if was_frozen:
        gc.freeze()
    if platform.libc_ver()[0] == "glibc":  # It keeps freed pages that lie below live ones.
        ctypes.CDLL(None).malloc_trim(0)

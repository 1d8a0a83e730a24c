"""Says why the process ends when a file that it has mapped is cut short."""

import ctypes
import logging
import os
import signal
import threading

logger = logging.getLogger(__name__)

_first = threading.Lock()


def _log_and_exit(number: int) -> None:
    _first.acquire()  # Every compute thread may fault at once. The others wait here for the end.
    try:
        logger.critical(
            "Exiting on SIGBUS: a file of weights was cut short or became unreadable while in "
            "use, most likely in the compile cache. The next start checks the cache and rebuilds "
            "what is damaged."
        )
    finally:
        os._exit(128 + number)


_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_int)(_log_and_exit)


def log_bus_errors() -> None:
    """The handler must run on the thread that faults, which one from `signal.signal` does not."""
    ctypes.CDLL(None).signal(signal.SIGBUS, _HANDLER)

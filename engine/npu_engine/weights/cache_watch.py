"""Notices when a file changes under its mapping, which changes a served model's weights."""

import logging
import mmap
import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

logger = logging.getLogger(__name__)

POLL_SECONDS = 2.0


def watch(
    path: Path, descriptor: int, mapping: mmap.mmap, is_intact: Callable[[mmap.mmap], bool]
) -> None:
    """Logs an error if `is_intact` stops being true. It ends when the mapping does."""
    own, alive, unmapped = os.dup(descriptor), weakref.ref(mapping), threading.Event()
    weakref.finalize(mapping, unmapped.set)

    def is_damaged(size: int) -> bool:
        # Each use by another server also changes the time, so the content decides.
        mapped = alive()
        return mapped is not None and (size < len(mapped) or not is_intact(mapped))

    def poll(before: os.stat_result) -> None:
        try:
            while not unmapped.wait(POLL_SECONDS):
                now = os.fstat(own)
                has_changed = (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns)
                if has_changed and is_damaged(now.st_size):
                    logger.error(
                        "%s in the compile cache was damaged while in use, so its model's answers "
                        "cannot be trusted; restart the server, which rebuilds it.",
                        path,
                    )
                    return
                before = now
        except OSError as error:
            logger.error("%s in the compile cache can no longer be read: %s", path, error)
        finally:
            os.close(own)

    threading.Thread(target=poll, args=(os.fstat(own),), name="cache watch", daemon=True).start()

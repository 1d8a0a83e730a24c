"""The compile cache's folder: what it holds, and what must go to keep it within its limit.

An entry's modification time is when it was last used. Files that are not entries are left alone,
since users may name any folder.
"""

import fcntl
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from npu_engine.device.ledger import format_bytes

logger = logging.getLogger(__name__)

MAX_HEADER_BYTES = 1 << 15
OF_AN_EARLIER_RELEASE = "(earlier releases)"  # Their entries do not name their model.

_ENTRY_NAME = re.compile(r"[0-9a-f]{32}")
_PARTIAL = ".partial-"


class Entry(NamedTuple):
    last_used: float
    nbytes: int
    path: Path

    def read_model(self) -> str | None:
        """The model that it was made for. None if it is some other file."""
        with suppress(OSError, ValueError, RecursionError), self.path.open("rb") as file:
            match json.loads(file.readline(MAX_HEADER_BYTES)):
                case {"key": _, "checksums": _, **others}:
                    return str(others.get("model", OF_AN_EARLIER_RELEASE))
        return None


def cache_directory(stated: str | os.PathLike[str] | None) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "npuserve"
    return Path(stated or os.environ.get("NPUSERVE_CACHE_DIR") or usual).expanduser()


def entries(directory: Path) -> list[Entry]:
    """The one that was used longest ago is first."""
    found = []
    for path in directory.glob("[0-9a-f]" * 32):
        with suppress(OSError):  # Another process may have removed it.
            stat = path.stat()
            found.append(Entry(stat.st_mtime, stat.st_size, path))
    return sorted(found)


def evict(directory: Path, max_bytes: float, keep: Container[Path]) -> None:
    """A server that has mapped an entry goes on using it."""
    stored = entries(directory)
    excess = sum(entry.nbytes for entry in stored) - max_bytes
    for entry in stored:
        if excess <= 0:
            return
        if entry.path not in keep and (model := entry.read_model()) is not None:
            with suppress(OSError):
                entry.path.unlink()
                excess -= entry.nbytes
                logger.info(
                    "The compile cache is at --max-cache-gib, and dropped %s of %s.",
                    format_bytes(entry.nbytes),
                    model,
                )


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A file to fill, which then takes the place of `path` whole and read-only, or vanishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        _locked(path.parent, fcntl.LOCK_SH),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=_PARTIAL) as folder,
    ):
        partial = Path(folder) / path.name
        yield partial
        partial.chmod(partial.stat().st_mode & 0o444)
        partial.replace(path)


def remove_leftovers(directory: Path) -> None:
    """Those of writers that were killed. Live ones hold the folder's lock."""
    with suppress(OSError), _locked(directory, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_alone:
        for folder in directory.glob(f"{_PARTIAL}*/") if is_alone else ():
            # An artifact that is being written here has a folder of such a name too.
            if all(_ENTRY_NAME.fullmatch(path.name) for path in folder.iterdir()):
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(directory: Path, mode: int) -> Iterator[bool]:
    """Whether it got the lock, which some file systems do not have."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        is_held = False
        with suppress(OSError):
            fcntl.flock(descriptor, mode)
            is_held = True
        yield is_held
    finally:
        os.close(descriptor)

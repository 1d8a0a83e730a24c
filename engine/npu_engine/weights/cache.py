"""Keeps compiled programs and converted weights on disk, so that a second start skips both.

An entry is one file: a line of JSON that identifies it, a line of JSON that describes its content,
and then, from a huge page's boundary, raw bytes. It is renamed into place when complete, so racing
processes each see a whole entry. Whatever is missing, stale or damaged is built again.

The bytes are mapped, not read: a start copies nothing, and servers of one model share its memory.
"""

import hashlib
import logging
import mmap
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import numpy as np
import xxhash
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from npu_engine.device.arrays import HUGE_PAGE, Array, prefer_huge_pages, round_up

logger = logging.getLogger(__name__)

Content = TypeVar("Content")

NO_BYTES = np.zeros(0, np.uint8)


class CompileCache:
    def __init__(self, directory: str | os.PathLike[str] | None = None, *fallbacks: Path) -> None:
        base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "npuserve"
        first = Path(directory or os.environ.get("NPUSERVE_CACHE_DIR") or base).expanduser()
        self._directories = [first, *fallbacks]

    def behind(self, directory: Path) -> "CompileCache":
        """With an artifact's own cache in front, which may be read-only."""
        return CompileCache(directory, *self._directories)

    def fetch(
        self,
        kind: type[Content],
        build: Callable[[], tuple[Content, Array]],
        *,
        settings: object,
        sources: object = None,
    ) -> tuple[Content, Array]:
        """What `build` returns: something that JSON can hold, and a slab of bytes.

        Between them, `settings` and `sources` hold all that the result depends on. Other
        settings get an entry of their own; new sources, or a new release, replace the old one.
        """
        adapter = TypeAdapter(kind, config={"ser_json_inf_nan": "constants"})
        paths = [directory / _digest(to_json(settings)) for directory in self._directories]
        key = _digest(to_json([settings, sources, _release()]))
        for path in paths:
            if (entry := _read(path, key)) is not None:
                with suppress(ValidationError):
                    return adapter.validate_json(entry[0]), entry[1]
        content, slab = build()
        for path in paths:
            try:
                _write(path, key, adapter.dump_json(content) + b"\n", slab)
                break
            except OSError as error:
                logger.warning("The compile cache was not written in %s: %s", path.parent, error)
        return content, slab


def _read(path: Path, key: str) -> tuple[bytes, Array] | None:
    try:
        with path.open("rb") as file:
            header = file.readline(1024)
            if key.encode() not in header:
                return None
            description = file.readline()
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        prefer_huge_pages(mapping)
        start = round_up(len(header + description), HUGE_PAGE)
        slab = np.frombuffer(mapping, np.uint8)[start:]
        return (description, slab) if header == _header(key, description, slab) else None
    except (OSError, ValueError):
        return None


def _write(path: Path, key: str, description: bytes, slab: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        partial = Path(folder) / path.name
        with partial.open("wb") as file:
            file.write(_header(key, description, slab) + description)
            file.seek(round_up(file.tell(), HUGE_PAGE))
            file.write(slab.data)
        partial.replace(path)


def _header(key: str, description: bytes, slab: Array) -> bytes:
    checksums = [xxhash.xxh3_128_hexdigest(each) for each in (description, slab.data)]
    return to_json({"key": key, "checksums": checksums}) + b"\n"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def _release() -> list[str]:
    """The engine's own code, which changes more often than its version, and what it builds on."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = _digest(b"".join(file.read_bytes() for file in files))
    return [code, version("torch"), version("transformers")]

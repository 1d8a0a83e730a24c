"""Keeps compiled programs and converted weights on disk, so that a second start skips both.

An entry is one file: a line of JSON that identifies it, a line of JSON that describes its content,
and raw bytes. It is renamed into place when complete, so racing processes each see a whole entry.
Whatever is missing, stale or damaged is built again.
"""

import hashlib
import logging
import os
import tempfile
import zlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import to_json

from npu_engine.device.arrays import Array

logger = logging.getLogger(__name__)

Content = TypeVar("Content")

_NO_BYTES = np.zeros(0, np.uint8)


class CompileCache:
    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "npuserve"
        self._directory = Path(
            directory or os.environ.get("NPUSERVE_CACHE_DIR") or base
        ).expanduser()

    def fetch(
        self,
        kind: type[Content],
        build: Callable[[], Content],
        *,
        settings: object,
        sources: object = None,
        slab: Array = _NO_BYTES,
    ) -> Content:
        """What `build` returns, with `slab` filled as `build` fills it.

        Between them, `settings` and `sources` hold all that the result depends on. Other
        settings get an entry of their own; new sources, or a new release, replace the old one.
        """
        adapter = TypeAdapter(kind, config={"ser_json_inf_nan": "constants"})
        path = self._directory / _digest(to_json(settings))
        key = _digest(to_json([settings, sources, _release()]))
        if (description := _read(path, key, slab)) is not None:
            return adapter.validate_json(description)
        content = build()
        try:
            _write(path, key, adapter.dump_json(content) + b"\n", slab)
        except OSError as error:
            logger.warning("The compile cache was not written, so starts stay slow: %s", error)
        return content


def _read(path: Path, key: str, slab: Array) -> bytes | None:
    try:
        with path.open("rb") as file:
            header = file.readline(1024)
            if key.encode() not in header:
                return None
            description = file.readline()
            complete = file.readinto(slab.data) == slab.nbytes
    except OSError:
        return None
    return description if complete and header == _header(key, description, slab) else None


def _write(path: Path, key: str, description: bytes, slab: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        partial = Path(folder) / path.name
        with partial.open("wb") as file:
            file.write(_header(key, description, slab) + description)
            file.write(slab.data)
        partial.replace(path)


def _header(key: str, description: bytes, slab: Array) -> bytes:
    # A plain sum, since a CRC of gigabytes would take as long as the rest of the start.
    checksums = [zlib.crc32(description), int(slab.view(np.uint64).sum())]
    return to_json({"key": key, "checksums": checksums}) + b"\n"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def _release() -> list[str]:
    """The engine's own code, which changes more often than its version, and what it builds on."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = _digest(b"".join(file.read_bytes() for file in files))
    return [code, version("torch"), version("transformers")]

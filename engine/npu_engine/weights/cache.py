"""Keeps compiled programs and converted weights on disk, so that a second start skips both.

An entry is one file: a line of JSON that identifies it, a line of JSON that describes its content,
and then, from a huge page's boundary, raw bytes. It is renamed into place when complete, so racing
processes each see a whole entry. Whatever is missing, stale or damaged is built again.

The bytes are mapped, not read: a start copies nothing, and servers of one model share its memory.
"""

import copy
import hashlib
import logging
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import xxhash
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from npu_engine.device.arrays import HUGE_PAGE, Array, prefer_huge_pages, round_up
from npu_engine.errors import LoadError
from npu_engine.weights import cache_folder
from npu_engine.weights.cache_watch import watch

logger = logging.getLogger(__name__)

Content = TypeVar("Content")

NO_BYTES = np.zeros(0, np.uint8)
DEFAULT_MAX_GIB = 50


class _Header(BaseModel):
    key: str
    checksums: list[str]
    model: str


class CompileCache:
    def __init__(
        self, directory: str | os.PathLike[str] | None = None, max_gib: float = DEFAULT_MAX_GIB
    ) -> None:
        if not max_gib > 0:
            raise LoadError(f"--max-cache-gib must be positive, not {max_gib}.")
        self._directory = cache_folder.cache_directory(directory)
        self._max_bytes = max_gib * 2**30
        self._directories = [self._directory]
        self._model = ""
        self._in_use: set[Path] = set()

    def for_model(self, model: str, in_front: Path | None = None) -> Self:
        """For one load, whose entries bear the model's name and never evict each other.

        `in_front` is an artifact's own cache, which has no limit and may be read-only.
        """
        view = copy.copy(self)
        view._model, view._in_use = model, set()
        view._directories = [in_front, self._directory] if in_front else [self._directory]
        return view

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
        paths = self.claim(settings)
        key = _digest(to_json([settings, sources, release()]))
        for path in paths:
            if (entry := _read(path, key)) is not None:
                with suppress(ValidationError):
                    return adapter.validate_json(entry[0]), entry[1]
        content, slab = build()
        description = adapter.dump_json(content) + b"\n"
        for path in paths:
            if is_own := path.parent == self._directory:
                self.tidy(room=len(description) + slab.nbytes)
            try:
                # An artifact is copied about, so it holds no path of this machine.
                _write(path, key, self._model if is_own else "", description, slab)
                break
            except OSError as error:
                logger.warning("The compile cache was not written in %s: %s", path.parent, error)
        return content, slab

    def claim(self, settings: object) -> list[Path]:
        """Where an entry may lie. This load will not evict it."""
        paths = [directory / _digest(to_json(settings)) for directory in self._directories]
        self._in_use.update(paths)
        return paths

    def tidy(self, room: int = 0) -> None:
        """Removes what killed writers left, and then old entries until `room` more bytes fit."""
        for directory in self._directories:
            cache_folder.remove_leftovers(directory)
        cache_folder.evict(self._directory, self._max_bytes - room, self._in_use)


def _read(path: Path, key: str) -> tuple[bytes, Array] | None:
    try:
        with path.open("rb") as file:
            line = file.readline(cache_folder.MAX_HEADER_BYTES)
            header = _Header.model_validate_json(line)
            if header.key != key:
                return None
            description = file.readline()
            # Private, so that nothing in this process can write to the file.
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            prefer_huge_pages(mapping)
            start = round_up(len(line + description), HUGE_PAGE)

            def is_intact(mapped: mmap.mmap) -> bool:
                return header.checksums == _checksums(description, _slab(mapped, start))

            if not is_intact(mapping):
                logger.warning("%s in the compile cache is damaged, and is built again.", path)
                return None
            with suppress(OSError):  # It may be another user's, or on a read-only volume.
                os.utime(path)
            if start >= len(mapping):
                return description, NO_BYTES
            watch(path, file.fileno(), mapping, is_intact)
        return description, _slab(mapping, start)
    except (OSError, ValueError):
        return None


def _write(path: Path, key: str, model: str, description: bytes, slab: Array) -> None:
    header = _Header(key=key, checksums=_checksums(description, slab), model=model)
    with cache_folder.writing(path) as partial, partial.open("wb") as file:
        file.write(to_json(header) + b"\n" + description)
        file.seek(round_up(file.tell(), HUGE_PAGE))
        file.write(slab.data)


def _slab(mapping: mmap.mmap, start: int) -> Array:
    return np.frombuffer(mapping, np.uint8)[start:]


def _checksums(description: bytes, slab: Array) -> list[str]:
    return [xxhash.xxh3_128_hexdigest(each) for each in (description, slab.data)]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def release() -> list[str]:
    """The engine's own code, which changes more often than its version, and what it builds on."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = _digest(b"".join(file.read_bytes() for file in files))
    return [code, version("torch"), version("transformers")]

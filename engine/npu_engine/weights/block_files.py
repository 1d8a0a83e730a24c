"""The folder of --prefix-cache-dir: a file for each KV block or state snapshot.

A file is a checksum of its name and content, and then the content. It is renamed into place when
complete, so processes may share the folder. Its modification time is when it was last used.
"""

import hashlib
import logging
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from npu_engine.device.arrays import Array
from npu_engine.errors import LoadError

logger = logging.getLogger(__name__)

_SUFFIX = ".kv"
_CHECKSUM_BYTES = 16
_SHARE_BETWEEN_SCANS = 0.05  # Of the limit. Only a scan sees what other writers have added.


class BlockFiles:
    """One thread reads, and one other writes."""

    def __init__(self, directory: str | os.PathLike[str], max_gib: float, identity: bytes) -> None:
        """`identity` stands for all that a block's bits depend on, besides its key."""
        self._folder = _private_folder(Path(directory).expanduser())
        self._max_bytes, self._identity = int(max_gib * 2**30), identity
        self._room = 0  # What may be written before the next scan.
        self._unreadable: set[Path] = set()  # Those that could not be removed either.
        self._has_warned = False

    def has(self, key: bytes) -> bool:
        path = self._path(key)
        return path not in self._unreadable and os.access(path, os.F_OK)

    def read(self, key: bytes, nbytes: int) -> Array | None:
        """None for a file that is not exactly what was written, and `has` is then false."""
        path, data = self._path(key), np.empty(_CHECKSUM_BYTES + nbytes + 1, np.uint8)
        # Without blocking, since it could be a pipe.
        with suppress(OSError), open(path, "rb", 0, opener=_open_at_once) as file:
            is_whole = file.readinto(data.data) == len(data) - 1
            checksum, content = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:-1]
            if is_whole and checksum.tobytes() == _checksum(path, content):
                return content
        try:
            path.unlink(missing_ok=True)
        except OSError:
            self._unreadable.add(path)
        return None

    def touch(self, key: bytes, used_ns: int) -> bool:
        """False if there is no such file."""
        with suppress(OSError):
            os.utime(self._path(key), ns=(used_ns, used_ns))
            return True
        return False

    def write(self, key: bytes, content: Array, used_ns: int) -> None:
        """A failure, as of a full disk, costs only a later miss."""
        path, nbytes = self._path(key), _CHECKSUM_BYTES + content.nbytes
        try:
            if nbytes > self._room:
                self._make_room(nbytes, used_ns)
            if nbytes <= self._room:
                self._room -= nbytes
                _write_whole(path, content, used_ns)
        except (OSError, LoadError) as error:
            if not self._has_warned:
                logger.warning("The prefix cache was not written in %s: %s", self._folder, error)
            self._has_warned = True

    def _make_room(self, nbytes: int, used_ns: int) -> None:
        """Removes the files that were used longest ago, but none that outranks the new one."""
        found = []
        for path in _private_folder(self._folder.parent).glob(f"*{_SUFFIX}"):
            with suppress(OSError):  # Another process may have removed it.
                status = path.lstat()
                found.append((status.st_mtime_ns, status.st_size, path))
        wanted = max(nbytes, int(_SHARE_BETWEEN_SCANS * self._max_bytes))
        free = self._max_bytes - sum(size for _, size, _ in found)
        for last_used, size, path in sorted(found):
            if free >= wanted or (last_used > used_ns and free >= 0):
                break
            with suppress(OSError):
                path.unlink()
                free += size
        self._room = min(free, wanted)

    def _path(self, key: bytes) -> Path:
        return self._folder / (hashlib.sha256(self._identity + key).hexdigest() + _SUFFIX)


def _private_folder(directory: Path) -> Path:
    """Inside the one named, which may be shared. Blocks reveal prompts, and are trusted."""
    folder = directory / "blocks"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise LoadError(f"--prefix-cache-dir cannot be used: {error}.") from error
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise LoadError(
            f"Other users can reach {folder}; make it yours with mode 700, or choose another "
            "--prefix-cache-dir."
        )
    return folder


def _write_whole(path: Path, content: Array, used_ns: int) -> None:
    """What a killed writer leaves has the suffix too, so it is counted, and evicted in time."""
    descriptor, name = tempfile.mkstemp(_SUFFIX, "partial-", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines([_checksum(path, content), content.data])
        os.utime(name, ns=(used_ns, used_ns))
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _checksum(path: Path, content: Array) -> bytes:
    hasher = xxhash.xxh3_128(path.name.encode())
    hasher.update(content.data)
    return hasher.digest()

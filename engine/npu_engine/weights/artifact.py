"""A compiled model's folder, which needs nothing else to be served.

    manifest.json   the format's version, the settings, each matrix's format, and each lasting
                    file's size and checksum
    model/          the config and the tokenizer
    weights/        safetensors, by the network's own names, in the forms of `device.formats`
    cache/          programs and packed weights: a compile cache, rebuilt whenever it does not fit

Every release must open every earlier format. Checksums find damage; they do not prove an origin.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import torch
import xxhash
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from npu_engine.device.formats import FLOAT_BITS, QUANT_FORMATS
from npu_engine.device.ops.dense import as_patch_matrix
from npu_engine.device.quantized import QuantizedTensor
from npu_engine.errors import LoadError, summarize

FORMAT = 2
MANIFEST, MODEL, WEIGHTS, CACHE = "manifest.json", "model", "weights", "cache"

_MAX_MANIFEST_BYTES = 1 << 20
_SHARD_BYTES = 1 << 30  # A shard is held in memory while it is written.
# Format 1 has no list of formats: a matrix's dtype says which.
_FORMAT_OF_DTYPE = {"F32": "float32", "BF16": "bfloat16", "I8": "int8", "U8": "int4"}


class _File(BaseModel):
    bytes: int
    xxh3_128: str


class _Manifest(BaseModel):
    format: int
    source: str
    settings: dict[str, Any]
    formats: dict[str, str] = {}
    files: dict[str, _File]

    @property
    def checksum(self) -> str:
        fields = self.model_dump(exclude_unset=True)
        return xxhash.xxh3_128_hexdigest(json.dumps(fields, sort_keys=True).encode())


def is_artifact(folder: Path) -> bool:
    """A checkpoint may have a manifest of some other tool's, but has its config beside it."""
    has_parts = (folder / MANIFEST).exists() or (folder / MODEL / "config.json").exists()
    return has_parts and not (folder / "config.json").exists()


class Artifact:
    def __init__(self, folder: Path) -> None:
        """Checks all but the weights, which `check_weights` does."""
        self.folder = folder
        with self.reading(MANIFEST), (folder / MANIFEST).open("rb") as file:
            fields = json.loads(file.read(_MAX_MANIFEST_BYTES))
            if fields["format"] > FORMAT:
                raise LoadError(
                    f"{folder / MANIFEST} is of format {fields['format']}, and this npuserve reads "
                    f"up to format {FORMAT}; upgrade it, or compile the model again."
                )
            self._manifest = _Manifest(**fields)
            if fields["checksum"] != self._manifest.checksum:
                raise ValueError("it was altered")
            if unknown := {*self._manifest.formats.values()} - {*FLOAT_BITS, *QUANT_FORMATS}:
                raise ValueError(f"it names the unknown format {min(unknown)!r:.50}")
        self.listed_formats = self._manifest.formats
        self.settings, self.checksum = self._manifest.settings, self._manifest.checksum
        self._check(MODEL)

    def check_weights(self) -> None:
        self._check(WEIGHTS)

    def matrix_format(self, name: str) -> str:
        with self.reading(WEIGHTS):
            return self.listed_formats.get(name) or _FORMAT_OF_DTYPE[self.stored[name][1]]

    def tensor(self, name: str, shape: tuple[int, ...], format_name: str) -> Tensor:
        with self.reading(WEIGHTS):
            if name not in self.stored:
                raise ValueError(f"the tensor {name} is missing")
            with safe_open(self.stored[name][0], "pt") as file:
                tensor = cast(Tensor, file.get_tensor(name))
            if (tensor.ndim, len(shape)) == (4, 2):  # From before convolutions were matrices.
                tensor = as_patch_matrix(tensor) if tensor.is_floating_point() else tensor
            if quantized := QUANT_FORMATS.get(format_name):
                if tensor.dtype.itemsize == 1 and tensor.shape == quantized.blocks_shape(shape):
                    return QuantizedTensor(tensor.view(torch.uint8), quantized, shape[-1])
            elif tensor.dtype == getattr(torch, format_name) and tensor.shape == shape:
                return tensor
            raise ValueError(f"{name} is {tensor.dtype} {list(tensor.shape)}")

    @cached_property
    def stored(self) -> dict[str, tuple[Path, str]]:
        """Each tensor's file, and its dtype as safetensors names it."""
        found: dict[str, tuple[Path, str]] = {}
        for name in _files_in(self.folder, WEIGHTS):
            with self.reading(name), safe_open(path := self.folder / name, "pt") as file:
                found |= {key: (path, file.get_slice(key).get_dtype()) for key in file.keys()}  # noqa: SIM118
        return found

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, TypeError, KeyError, RecursionError, SafetensorError) as error:
            raise LoadError(
                f"{self.folder / name} is damaged: {summarize(error)}; "
                "copy the artifact again, or compile the model again."
            ) from error

    def _check(self, part: str) -> None:
        listed = {n: file for n, file in self._manifest.files.items() if n.startswith(f"{part}/")}
        present = _files_in(self.folder, part)
        for name in sorted({*listed, *present}):
            with self.reading(name):
                if name not in listed or name not in present:
                    raise ValueError("it is missing" if name in listed else "it was added")
                if (size := (self.folder / name).stat().st_size) != listed[name].bytes:
                    raise ValueError(f"it has {size:,} bytes, not {listed[name].bytes:,}")
                if _describe(self.folder / name) != listed[name]:
                    raise ValueError("its checksum does not match")


@contextmanager
def writing(target: Path) -> Iterator[Path]:
    """A folder to fill, which then takes the place of `target` whole, or else vanishes."""
    try:
        target = target.resolve()
        if target.exists() and not _is_replaceable(target):
            raise LoadError(f"{target} holds more than an artifact; remove it, or change -o.")
        if Path.cwd().is_relative_to(target):
            raise LoadError(f"{target} would be replaced, and is in use here; name a new folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            for part in (MODEL, WEIGHTS):
                (new / part).mkdir(parents=True)
            yield new
            for path in filter(Path.is_file, new.rglob("*")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            if target.exists():
                target.rename(old)
            new.rename(target)
    except (OSError, SafetensorError) as error:
        raise LoadError(f"Cannot write {target}: {summarize(error)}.") from error


def write_weights(folder: Path, tensors: Iterable[tuple[str, Tensor]]) -> None:
    shard: dict[str, Tensor] = {}

    def flush() -> None:
        path = folder / WEIGHTS / f"{len(_files_in(folder, WEIGHTS)):05}.safetensors"
        save_file(shard, path)
        path.chmod(folder.stat().st_mode & 0o666)  # safetensors leaves it to its owner alone.
        shard.clear()

    held = 0
    for name, weight in tensors:
        tensor = weight.blocks if isinstance(weight, QuantizedTensor) else weight
        if shard and held + tensor.nbytes > _SHARD_BYTES:
            flush()
            held = 0
        shard[name] = tensor.contiguous().clone()  # Fused layers are slices of one tensor.
        held += tensor.nbytes
    flush()


def write_manifest(
    folder: Path, source: str, settings: dict[str, Any], formats: dict[str, str]
) -> None:
    files = {n: _describe(folder / n) for part in (MODEL, WEIGHTS) for n in _files_in(folder, part)}
    manifest = _Manifest(
        format=FORMAT, source=source, settings=settings, formats=formats, files=files
    )
    fields = manifest.model_dump() | {"checksum": manifest.checksum}
    (folder / MANIFEST).write_text(json.dumps(fields, indent=2) + "\n")


def _is_replaceable(folder: Path) -> bool:
    """Empty, or an artifact and no more. Other tools also write a manifest beside weights."""
    names = {path.name for path in folder.iterdir()} - {".DS_Store", "Thumbs.db"}
    if not {MANIFEST} <= names <= {MANIFEST, MODEL, WEIGHTS, CACHE}:
        return not names
    with (folder / MANIFEST).open("rb") as file:
        text = file.read(_MAX_MANIFEST_BYTES).decode(errors="replace")
    files = (name for part in (MODEL, WEIGHTS) for name in _files_in(folder, part))
    return '"xxh3_128"' in text and all(json.dumps(name) in text for name in files)


def _files_in(folder: Path, part: str) -> list[str]:
    """Hidden ones are left out: file managers scatter them, and nothing reads them."""
    paths = filter(Path.is_file, (folder / part).rglob("[!.]*"))
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _describe(path: Path) -> _File:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, cast(Callable[[], Any], xxhash.xxh3_128))
        return _File(bytes=file.tell(), xxh3_128=digest.hexdigest())

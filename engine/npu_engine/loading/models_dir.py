"""Finds the checkpoints, artifacts and GGUF files in a folder, by their names alone."""

import re
from collections.abc import Iterator
from pathlib import Path

from npu_engine.weights.artifact import is_artifact

_MAX_DEPTH = 3  # Enough for publisher/repository/quantization, and the end of any loop of links.
_GGUF = re.compile(r"(?P<stem>.+?)(?:-(?P<part>\d{5})-of-\d{5})?\.gguf")


def find_models(folder: Path) -> dict[str, Path]:
    """Each model's path, by the name that requests call it."""
    return dict(_models_in(folder, ()))


def signature(model: Path) -> object:
    """Changes when a model's files are written or replaced."""
    try:
        paths = _entries(model) if model.is_dir() else _parts_of(model)
        return [(path.name, (s := path.stat()).st_size, s.st_mtime_ns) for path in paths]
    except OSError:
        return None


def _models_in(folder: Path, steps: tuple[str, ...]) -> Iterator[tuple[str, Path]]:
    try:
        entries = _entries(folder)
        files = {stem: path for path in entries if (stem := _gguf_stem(path)) and path.is_file()}
        # A repository of GGUF files may have a config.json too.
        has_weights = not files or any(path.suffix == ".safetensors" for path in entries)
        is_whole = is_artifact(folder) or ((folder / "config.json").is_file() and has_weights)
        folders = [path for path in entries if path.is_dir()]
    except OSError:  # It is unreadable, or has just been removed.
        return
    if steps and is_whole:
        yield "/".join(steps), folder
    elif steps and len(files) == 1:  # As in llama.cpp, the folder names its only model.
        yield "/".join(steps), *files.values()
    else:
        yield from (("/".join([*steps, stem]), path) for stem, path in files.items())
    if len(steps) < _MAX_DEPTH and not (steps and is_whole):
        for each in folders:
            yield from _models_in(each, (*steps, each.name))


def _entries(folder: Path) -> list[Path]:
    """A name goes into logs and labels. A hidden one is usually a download or a copy in hand."""
    return sorted(p for p in folder.iterdir() if p.name.isprintable() and p.name[0] != ".")


def _gguf_stem(path: Path) -> str | None:
    """None unless it is a model, or the first part of one. An mmproj file is only a tower."""
    match = _GGUF.fullmatch(path.name)
    if not match or "mmproj" in path.name.lower() or int(match["part"] or 1) != 1:
        return None
    return match["stem"]


def _parts_of(first: Path) -> list[Path]:
    stem = _gguf_stem(first)
    return [
        p for p in _entries(first.parent) if (m := _GGUF.fullmatch(p.name)) and m["stem"] == stem
    ]

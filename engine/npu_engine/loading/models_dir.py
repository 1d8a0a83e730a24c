"""Finds the checkpoints, artifacts and GGUF files in a folder, by their names alone."""

import re
from collections.abc import Iterator
from pathlib import Path

from npu_engine.weights.artifact import is_artifact
from npu_engine.weights.gguf_names import GgufModel, gguf_models
from npu_engine.weights.model_files import PIPELINE_INDEX

_MAX_DEPTH = 3  # Enough for publisher/repository/quantization, and the end of any loop of links.


def find_models(folder: Path) -> dict[str, Path]:
    """Each model's path, by the name that requests call it."""
    return dict(_models_in(folder, ()))


def signature(model: Path) -> object:
    """Changes when a model's files are written or replaced."""
    try:
        parts = (model.with_name(part) for part in GgufModel.with_file(model.name).parts)
        paths = _entries(model) if model.is_dir() else parts
        stats = [(path.name, path.stat()) for path in paths if path.exists()]
        return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    except OSError:
        return None


def _models_in(folder: Path, steps: tuple[str, ...]) -> Iterator[tuple[str, Path]]:
    try:
        entries = _entries(folder)
        models = gguf_models(path.name for path in entries if path.is_file())
        files = {_name_of(model): folder / model.parts[0] for model in models}
        # A repository of GGUF files may have a config.json too.
        has_weights = not files or any(path.suffix == ".safetensors" for path in entries)
        is_whole = (
            is_artifact(folder)
            or (folder / PIPELINE_INDEX).is_file()
            or ((folder / "config.json").is_file() and has_weights)
        )
        folders = [path for path in entries if path.is_dir()]
    except OSError:  # It is unreadable, or has just been removed.
        return
    if steps and is_whole:
        yield "/".join(steps), folder
    elif steps and len(files) == 1:  # As in llama.cpp, the folder names its only model.
        yield "/".join(steps), next(iter(files.values()))
    else:
        yield from (("/".join([*steps, stem]), path) for stem, path in files.items())
    if len(steps) < _MAX_DEPTH and not (steps and is_whole):
        for each in folders:
            yield from _models_in(each, (*steps, each.name))


def _entries(folder: Path) -> list[Path]:
    """A name goes into logs and labels. A hidden one is usually a download or a copy in hand."""
    return sorted(p for p in folder.iterdir() if p.name.isprintable() and p.name[0] != ".")


def _name_of(model: GgufModel) -> str:
    return re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", model.parts[0], flags=re.IGNORECASE)

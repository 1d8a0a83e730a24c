"""Joins the files of a split model."""

from collections.abc import Sequence
from pathlib import Path

from gguf import Keys

from npu_engine.errors import LoadError
from npu_engine.weights.gguf.header import MAX_ENTRIES, Header, read_header
from npu_engine.weights.model_files import reading

_NUMBER, _COUNT = Keys.Split.LLM_KV_SPLIT_NO, Keys.Split.LLM_KV_SPLIT_COUNT
_TENSORS = Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT


def read_parts(paths: Sequence[Path], model: str) -> Header:
    """The first part's metadata, and the tensors of all."""
    whole = Header({}, {})
    for index, path in enumerate(paths):
        with reading(path.name, model):
            part = read_header(path)
        stated = part.metadata
        whole.metadata = whole.metadata or stated
        # A file that was merged from parts says that it has none.
        number, count = stated.get(_NUMBER, 0), stated.get(_COUNT) or 1
        if (number, count) != (index, len(paths)):
            place = f"{number + 1} of {count!r:.20}" if type(number) is int else "?"
            raise _mismatch(model, f"{path.name} is part {place}, not {index + 1} of {len(paths)}")
        if stated.get(_TENSORS) != whole.metadata.get(_TENSORS):
            raise _mismatch(model, f"{path.name} and {paths[0].name} differ in {_TENSORS}")
        if twice := part.tensors.keys() & whole.tensors.keys():
            raise _mismatch(model, f"{path.name} repeats the tensor {min(twice)!r:.100}")
        whole.tensors |= part.tensors
        if len(whole.tensors) > MAX_ENTRIES:
            raise _mismatch(model, f"they hold more than {MAX_ENTRIES} tensors")
    if (count := whole.metadata.get(_TENSORS, len(whole.tensors))) != len(whole.tensors):
        raise _mismatch(model, f"they hold {len(whole.tensors)} tensors, not {count!r:.20}")
    return whole


def _mismatch(model: str, problem: str) -> LoadError:
    return LoadError(
        f"The files of {model} are not one whole model: {problem}; keep all its parts in one "
        "folder, under the names that they came with."
    )

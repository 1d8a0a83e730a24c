"""Tells from file names alone which GGUF models a folder or a repository holds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from npu_engine.errors import LoadError

DEFAULT_TAG = "Q4_K_M"  # As in llama.cpp and Ollama.

_PART = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>(?!0{5})\d{5})(?P<suffix>\.gguf)", re.I)
_TAG = re.compile(
    r"(?<![a-z0-9])(?:ud-)?(?:[it]?q\d(?:_[a-z0-9]{1,3})*|b?fp?(?:16|32)|mxfp4(?:_moe)?)"
    r"(?![a-z0-9])",
    re.I,
)


@dataclass(frozen=True, order=True)
class GgufModel:
    parts: tuple[str, ...]  # All that it needs, in order, whether or not they are there.

    @classmethod
    def with_file(cls, name: str) -> Self:
        if not (part := _PART.fullmatch(name)):
            return cls((name,))
        stem, count, suffix = part.groups()
        return cls(tuple(f"{stem}-{n + 1:05}-of-{count}{suffix}" for n in range(int(count))))

    @property
    def quantization(self) -> str | None:
        found: list[str] = _TAG.findall(self.parts[0])
        return found[-1].upper() if found else None

    @property
    def tag(self) -> str:
        return self.quantization or self.parts[0]


def gguf_models(names: Iterable[str]) -> list[GgufModel]:
    return sorted({GgufModel.with_file(name) for name in names if _holds_a_model(name)})


def choose(models: list[GgufModel], tag: str | None, repo: str) -> GgufModel:
    """A tag is a quantization or a file's name, in any case."""
    if tag is None and len(models) == 1:
        return models[0]
    wanted = (tag or DEFAULT_TAG).upper()
    found = [each for each in models if wanted in _spellings(each)]
    found = found or [each for each in models if each.tag == f"UD-{wanted}"]  # Unsloth's prefix.
    if len(found) == 1:
        return found[0]
    if found:
        files = listed(each.parts[0] for each in found)
        raise LoadError(f"{repo} has several {wanted} models; add one as {repo}:FILE, of {files}.")
    tags = listed(dict.fromkeys(each.tag for each in models))
    raise LoadError(f"{repo} has no {tag or DEFAULT_TAG} model; name it as {repo}:TAG, of {tags}.")


def listed(names: Iterable[str], most: int = 40) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _spellings(model: GgufModel) -> set[str]:
    names = (model.tag, *model.parts, *(PurePosixPath(part).name for part in model.parts))
    return {name.upper() for name in names}


def _holds_a_model(path: str) -> bool:
    """Vision projectors and importance matrices are GGUF files too."""
    name = PurePosixPath(path).name.lower()
    is_other = "mmproj" in name or ("imatrix" in name and not _TAG.search(name))
    return name.endswith(".gguf") and not name.startswith(".") and not is_other

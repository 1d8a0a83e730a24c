"""Typed access to a file's keys. It notes those that were read, so that the rest are refused."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

T = TypeVar("T", bool, int, float, str)

_REQUIRED: Any = object()
_LARGEST_SIZE = 1 << 24


class UnsupportedError(Exception):
    """A sound file that cannot be served. The message follows the model's name."""


class Metadata:
    """The keys under one prefix, such as "llama." or "tokenizer.ggml.", called without it."""

    def __init__(self, values: Mapping[str, Any], prefix: str) -> None:
        self._prefix = prefix
        self._values = {
            k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)
        }
        self._unread = set(self._values)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def get(self, key: str, kind: type[T], default: T = _REQUIRED) -> T:
        if key not in self and default is not _REQUIRED:
            return default
        value: T = self._checked(key, kind, [self._read(key)])[0]
        return value

    def array(self, key: str, kind: type[T], length: int | None = None) -> list[T]:
        values = self._read(key)
        if not isinstance(values, list) or length not in (None, len(values)):
            raise self.invalid(key, f"is not a list{f' of {length} values' if length else ''}")
        return self._checked(key, kind, values)

    def is_array(self, key: str) -> bool:
        return isinstance(self._values.get(key), list)

    def by_layer(self, key: str, layers: int, default: int = _REQUIRED) -> list[int]:
        """A size that may be stated once or for each layer. It is 0 where a layer has none."""
        if not self.is_array(key):
            return [self.size(key, default, least=0)] * layers
        return [self._in_range(key, each, 0) for each in self.array(key, int, layers)]

    def size(self, key: str, default: int = _REQUIRED, least: int = 1) -> int:
        if not self.is_array(key):
            return self._in_range(key, self.get(key, int, default), least)
        sizes = set(self.array(key, int)) - {0} or {0}
        if len(sizes) > 1:
            raise self.unsupported(key)
        return self._in_range(key, sizes.pop(), least)

    def positive(self, key: str, default: float = _REQUIRED) -> float:
        if (value := self.get(key, float, default)) <= 0:
            raise self.invalid(key, f"is {value}")
        return value

    def allow(self, key: str, *values: object) -> None:
        """The key may be absent, or have one of these values, which change nothing."""
        if key in self._unread and self._read(key) not in values:
            raise self.unsupported(key)

    def ignore(self, *keys: str) -> None:
        """They change no answer, whatever their values."""
        self._unread -= {*keys}

    def refuse_unread(self) -> None:
        if self._unread:
            raise self.unsupported(min(self._unread))

    def unsupported(self, key: str) -> UnsupportedError:
        stated = f"{self._prefix + key!r:.100} = {self._values[key]!r:.100}"
        return UnsupportedError(f"has {stated}, which is not supported")

    def invalid(self, key: str, fault: str) -> ValueError:
        return ValueError(f"{self._prefix + key!r:.100} {fault}")

    def _read(self, key: str) -> Any:
        if key not in self:
            raise self.invalid(key, "is missing")
        self._unread.discard(key)
        return self._values[key]

    def _checked(self, key: str, kind: type[T], values: list[Any]) -> list[Any]:
        # An array's values are all of one type.
        if values and type(values[0]) not in ((int, float) if kind is float else (kind,)):
            raise self.invalid(key, f"holds {values[0]!r:.50} where {kind.__name__} is expected")
        if kind is float and not all(map(math.isfinite, values)):
            raise self.invalid(key, "is not finite")
        return list(map(float, values)) if kind is float else values

    def _in_range(self, key: str, size: int, least: int) -> int:
        if not least <= size <= _LARGEST_SIZE:
            raise self.invalid(key, f"is {size}")
        return size

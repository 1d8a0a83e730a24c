"""Which replica has probably cached a request's prefix, judged from its text."""

import json
from collections import OrderedDict
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

import xxhash

from npu_server.http.json_bodies import parse_json

GENERATING_PATHS = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/infill",
    "/v1/messages",
    "/api/chat",
    "/api/generate",
)

# Not "system", which one agent begins differently in each request.
_OPENING = ("tools", "instructions", "input_extra")
_REST = ("messages", "input", "input_prefix", "prompt")
_SPAN, _MAX_SPANS = 256, 256  # In characters of JSON. Past them, prompts count as the same.
_REMEMBERED = 100_000

Replica = TypeVar("Replica", bound=Hashable)


def prefix_keys(body: bytes, adapters: Collection[str], earlier: bytes = b"") -> list[int]:
    """A key for each longer prefix. A request to an adapter shares the empty one with others.

    `earlier` is the stored chat that it continues.
    """
    # The replica will say what is wrong.
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        fields = parse_json(body.decode("utf-8-sig"))
        model = fields.get("model")
        keys = [xxhash.xxh3_64_intdigest(json.dumps(model).encode())] if model in adapters else []
        opening, rest = (json.dumps(list(map(fields.get, names))) for names in (_OPENING, _REST))
        text = opening.encode() + earlier + rest.encode()
        hasher = xxhash.xxh3_64(json.dumps([model, fields.get("cache_salt")]).encode())
        for end in range(_SPAN, len(text), _SPAN)[:_MAX_SPANS]:
            hasher.update(text[end - _SPAN : end])
            keys.append(hasher.intdigest())
        return keys
    return []


def previous_response_id(body: bytes) -> str | None:
    with suppress(ValueError, RecursionError):
        match parse_json(body.decode("utf-8-sig")):
            case {"previous_response_id": str(response_id)}:
                return response_id
    return None


class PrefixIndex(Generic[Replica]):
    def __init__(self) -> None:
        self._sent: OrderedDict[tuple[int, Replica], None] = OrderedDict()  # Least recent first.

    def record(self, keys: Sequence[int], replica: Replica) -> None:
        for key in reversed(keys):  # A prefix must outlast those that extend it.
            self._sent[key, replica] = None
            self._sent.move_to_end((key, replica))
        while len(self._sent) > _REMEMBERED:
            self._sent.popitem(last=False)

    def rank(self, keys: Sequence[int], loads: Mapping[Replica, int]) -> list[Replica]:
        """By the longest match and then the least load, though the overloaded come last."""
        fair = 1.5 * min(loads.values(), default=0) + 2

        def merit(replica: Replica) -> tuple[int, int]:
            matched = sum((key, replica) in self._sent for key in keys)
            return -matched if loads[replica] <= fair else 1, loads[replica]

        return sorted(loads, key=merit)

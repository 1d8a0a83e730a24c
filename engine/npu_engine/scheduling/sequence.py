"""A run of tokens, as the scheduler sees it."""

from collections.abc import Iterable, Mapping


class Sequence:
    priority = 0  # Lower goes first.

    def __init__(
        self,
        tokens: Iterable[int],
        cache_keys: tuple[str | None, ...] = (),
        slot_keys: Mapping[str, str] | None = None,
    ) -> None:
        self.tokens = list(tokens)
        # What it needs in a slot, by the name of the group of slots.
        self.slot_keys = slot_keys or {}
        # Whatever else its KV depends on. Sequences share blocks only if these are equal.
        self.cache_keys = (*self.slot_keys.values(), *cache_keys)
        # The leading tokens whose KV is in the cache.
        self.computed = 0
        # Of its first admission, the tokens that the prefix cache supplied.
        self.cached_tokens: int | None = None
        # Its blocks, or its slot, in each cache group, by the group's name.
        self.blocks: dict[str, list[int]] = {}
        # The hashes of its full blocks, or chunks, as far as they have been needed.
        self.block_hashes: list[bytes] = []

    @property
    def reusable_tokens(self) -> int:
        """How many leading tokens may come from the prefix cache. The last must always run."""
        return len(self.tokens) - 1

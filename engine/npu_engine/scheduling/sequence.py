"""A run of tokens, as the scheduler sees it."""

from collections.abc import Iterable


class Sequence:
    def __init__(
        self,
        tokens: Iterable[int],
        cache_keys: tuple[str | None, ...] = (),
        adapter_key: str | None = None,
    ) -> None:
        self.tokens = list(tokens)
        self.adapter_key = adapter_key
        # While it runs with an adapter, one more than the adapter's slot.
        self.adapter_id = 0
        # Whatever else its KV depends on. Sequences share blocks only if these are equal.
        self.cache_keys = (adapter_key, *cache_keys)
        # The leading tokens whose KV is in the cache.
        self.computed = 0
        # Of its first admission, the tokens that the prefix cache supplied.
        self.cached_tokens: int | None = None
        # Its blocks in each cache group, by the group's name.
        self.blocks: dict[str, list[int]] = {}
        # The hashes of its full blocks, as far as they have been needed.
        self.block_hashes: list[bytes] = []

    @property
    def reusable_tokens(self) -> int:
        """How many leading tokens may come from the prefix cache. The last must always run."""
        return len(self.tokens) - 1

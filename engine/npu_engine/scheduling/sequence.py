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
        # The same from some position on, as for an image, by that position.
        self.content_keys: Mapping[int, str] = {}
        # Runs of tokens that attend to one another both ways, and so share a chunk.
        self.joint_spans: list[range] = []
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

    def chunk_end(self, size: int) -> int:
        """Of its next chunk. No joint span may be longer than `size`."""
        end = min(self.computed + size, len(self.tokens))
        return next((span.start for span in self.joint_spans if span.start < end < span.stop), end)

"""Rotary positions, and attention over the paged cache.

`positions` is [batch, tokens]. `block_table` is [batch, blocks]: the blocks of each sequence, in
order. Sequences of a batch may share a table, which is how a decode step checks drafted tokens
and how an encoder packs inputs of different lengths.

With a `window` other than 0, a query sees only that far back from itself, and the table is a ring.
A window on both sides is that, and a `kv_end` as far ahead. With `consecutive`, the table is
[batch, 1]: each sequence's first block, which its others follow.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from npu_engine.device.arrays import round_up
from npu_engine.device.ops.registry import device_op, like_first, rows_of
from npu_engine.device.quantized import round_to_int8

PAGE = 16  # A block holds a multiple of this many positions.
MAX_HEAD_DIM = 512
_SCALE_BYTES = 4


def cache_shape(
    blocks: int, kv_heads: int, block_size: int, head_dim: int, is_int8: bool = False
) -> tuple[int, ...]:
    """One layer's keys and values. The order within a block is each executor's own.

    An int8 cache is of bytes, and gives each head's key and value a float32 scale.
    """
    return (blocks, kv_heads, 2, block_size, round_up(head_dim, 32) + _SCALE_BYTES * is_int8)


@device_op(
    lambda positions, frequencies, _: rows_of(positions, 2 * len(frequencies)),
    shared=("frequencies",),
)
def rotary_angles(positions: Tensor, frequencies: Tensor, gain: float) -> Tensor:
    """Each token's cosines, then its sines."""
    angles = positions[..., None].float() * frequencies
    return torch.cat([angles.cos(), angles.sin()], dim=-1) * gain


@device_op(like_first)
def rotary(x: Tensor, angles: Tensor, head_dim: int) -> Tensor:
    """Rotates the leading part of each head that `angles` covers, pairing its two halves."""
    cos, sin = angles[..., None, :].chunk(2, dim=-1)
    pairs = cos.shape[-1]
    heads = x.unflatten(-1, (-1, head_dim))
    first, second, rest = heads.split([pairs, pairs, head_dim - 2 * pairs], dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], -1).flatten(-2)


@device_op(lambda *_: None, shared=("block_table",), mutates=("cache",))
def cache_update(
    cache: Tensor,
    keys: Tensor,
    values: Tensor,
    positions: Tensor,
    block_table: Tensor,
    head_dim: int,
    window: int,
    consecutive: bool = False,
) -> None:
    blocks, slots = _locate(cache, positions, block_table[: len(positions)], consecutive)
    heads = torch.stack([part.unflatten(-1, (-1, head_dim)) for part in (keys, values)], dim=-2)
    if cache.dtype == torch.uint8:
        levels, scales = round_to_int8(heads)
        cache[blocks, :, :, slots, -_SCALE_BYTES:] = scales.view(torch.uint8)
        heads = levels.to(torch.int8).view(torch.uint8)
    cache[blocks, :, :, slots, :head_dim] = heads.to(cache.dtype)


@device_op(like_first, shared=("block_table",), mutates=("cache",))
def rotary_cache_update(
    queries: Tensor,
    angles: Tensor,
    cache: Tensor,
    keys: Tensor,
    values: Tensor,
    positions: Tensor,
    block_table: Tensor,
    head_dim: int,
    window: int,
    consecutive: bool = False,
) -> Tensor:
    """Writes the keys rotated, and gives the queries rotated."""
    where = (positions, block_table, head_dim, window, consecutive)
    cache_update(cache, rotary(keys, angles, head_dim), values, *where)
    return rotary(queries, angles, head_dim)


@device_op(
    like_first, shared=("cache", "block_table", "sinks", "distance_bias", "distance_buckets")
)
def attention(
    queries: Tensor,
    cache: Tensor,
    positions: Tensor,
    block_table: Tensor,
    head_dim: int,
    window: int,
    scale: float,
    softcap: float,
    sinks: Tensor | None,
    kv_end: Tensor | None = None,
    distance_bias: Tensor | None = None,
    consecutive: bool = False,
    query_bias: Tensor | None = None,
    key_bias: Tensor | None = None,
    distance_buckets: Tensor | None = None,
) -> Tensor:
    """Each query attends to its sequence as the cache holds it, up to its horizon.

    That is its own position, unless `kv_end` says otherwise. A `softcap` other than 0 squeezes
    the scores. A sink is one more score a head, with no value. `distance_bias` is
    [heads, 2 * reach + 1]: a score for keys from `reach` or more before the query to as far after.

    `query_bias` and `key_bias` are [batch, tokens, heads * buckets]: what each token adds to a
    score before it is scaled, as the query and as the key. `distance_buckets` is [2 * reach + 1],
    and is left out if there is one bucket. `key_bias` needs all of a sequence's rows, in order.
    """
    results = []
    ends = positions if kv_end is None else kv_end
    biases = _token_biases(queries, head_dim, query_bias, key_bias, distance_buckets)
    for query, at, end, table, bias in zip(
        queries, positions, ends, block_table, biases, strict=False
    ):
        scoring = (head_dim, window, scale, softcap, distance_bias, consecutive, bias)
        scores, values = _score(query, cache, at, end, table, *scoring)
        if sinks is not None:
            extra = sinks.view(*scores.shape[:2], 1, 1).expand(*scores.shape[:3], 1)
            scores = torch.cat([scores, extra], dim=-1)
        weights = scores.softmax(-1)[..., : len(values)]
        results.append(torch.einsum("kgts,skd->tkgd", weights, values).flatten(1))
    return torch.stack(results)


@device_op(
    lambda wants_weights, heads, span, *_: rows_of(wants_weights, len(heads) * span),
    shared=("heads", "cache", "block_table", "distance_bias", "distance_buckets"),
)
def attention_weights(
    wants_weights: Tensor,
    heads: Tensor,
    span: int,
    queries: Tensor,
    cache: Tensor,
    positions: Tensor,
    block_table: Tensor,
    head_dim: int,
    window: int,
    scale: float,
    kv_end: Tensor | None,
    distance_bias: Tensor | None,
    consecutive: bool = False,
    query_bias: Tensor | None = None,
    key_bias: Tensor | None = None,
    distance_buckets: Tensor | None = None,
) -> Tensor:
    """For each of `heads`, the weights that `attention` gives the first `span` positions.

    The results of a row that is not `wants_weights` are undefined.
    """
    results = []
    ends = positions if kv_end is None else kv_end
    biases = _token_biases(queries, head_dim, query_bias, key_bias, distance_buckets)
    for query, at, end, table, bias in zip(
        queries, positions, ends, block_table, biases, strict=False
    ):
        scoring = (head_dim, window, scale, 0, distance_bias, consecutive, bias)
        scores, _ = _score(query, cache, at, end, table, *scoring)
        weights, stop = scores.flatten(0, 1)[heads.long()].softmax(-1), int(end.max()) + 1
        weights = pad(weights, (stop - weights.shape[-1], span - stop))
        results.append(weights.transpose(0, 1).flatten(1))
    return torch.stack(results)


def _token_biases(
    queries: Tensor,
    head_dim: int,
    query_bias: Tensor | None,
    key_bias: Tensor | None,
    buckets: Tensor | None,
) -> list[Callable[[Tensor], Tensor]]:
    """For each sequence, a function from distances [tokens, seen] to [heads, tokens, seen]."""
    batch, tokens, width = queries.shape
    heads = width // head_dim

    def look_up(rows: Tensor, distances: Tensor) -> Tensor:
        bucket = (
            torch.zeros_like(distances) if buckets is None else _by_distance(buckets, distances)
        )
        total = torch.zeros(*distances.shape, heads)
        for bias, owners in ((query_bias, rows), (key_bias, rows + distances)):
            if bias is not None:
                by_row = bias.flatten(0, 1).unflatten(-1, (heads, -1))
                total += by_row[owners.clamp(0, len(by_row) - 1), :, bucket]
        return total.permute(2, 0, 1)

    return [partial(look_up, rows) for rows in torch.arange(batch * tokens).view(batch, tokens, 1)]


def _by_distance(table: Tensor, distances: Tensor) -> Tensor:
    reach = table.shape[-1] // 2
    return table[..., distances.clamp(-reach, reach) + reach]


def _score(
    query: Tensor,
    cache: Tensor,
    at: Tensor,
    end: Tensor,
    table: Tensor,
    head_dim: int,
    window: int,
    scale: float,
    softcap: float,
    distance_bias: Tensor | None,
    consecutive: bool,
    token_bias: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """One sequence's scores [kv heads, group, tokens, seen] and values [seen, kv heads, dim]."""
    seen = torch.arange(max(0, int(at.min()) + 1 - window) if window else 0, int(end.max()) + 1)
    blocks, slots = _locate(cache, seen, table, consecutive)
    stored = cache[blocks, :, :, slots]
    if cache.dtype == torch.uint8:
        scales = stored[..., -_SCALE_BYTES:].contiguous().view(torch.float32)
        stored = stored.view(torch.int8) * scales
    keys, values = stored[..., :head_dim].float().unbind(2)
    grouped = query.to(stored.dtype).float().unflatten(-1, (keys.shape[1], -1, head_dim))
    scores = torch.einsum("tkgd,skd->kgts", grouped, keys)
    distances = seen - at[:, None]
    scores = (scores + token_bias(distances).reshape(scores.shape)) * scale
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if distance_bias is not None:
        scores = scores + _by_distance(distance_bias, distances).view(scores.shape)
    hidden = (seen > end[:, None]) | (at[:, None] - seen >= (window or torch.inf))
    return scores.masked_fill(hidden, -torch.inf), values


def _locate(
    cache: Tensor, positions: Tensor, block_table: Tensor, consecutive: bool
) -> tuple[Tensor, Tensor]:
    """The block of each position, and its slot there."""
    block_size = cache.shape[3]
    positions = positions.long()
    if consecutive:
        return block_table + positions // block_size, positions % block_size
    entries = positions // block_size % block_table.shape[-1]
    return block_table.gather(-1, entries).long(), positions % block_size

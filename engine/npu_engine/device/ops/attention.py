"""Rotary positions, and attention over the paged cache.

`positions` is [batch, tokens]. `block_table` is [batch, blocks]: the blocks of each sequence, in
order. Sequences of a batch may share a table, which is how a decode step checks drafted tokens.

With a `window` other than 0, a query sees only that many positions, and the table is a ring.
"""

import torch
from torch import Tensor

from npu_engine.device.arrays import round_up
from npu_engine.device.ops.registry import device_op, like_first, rows_of

PAGE = 16  # A block holds a multiple of this many positions.
MAX_HEAD_DIM = 512


def cache_shape(blocks: int, kv_heads: int, block_size: int, head_dim: int) -> tuple[int, ...]:
    """One layer's keys and values. The order within a block is each executor's own."""
    return (blocks, kv_heads, 2, block_size, round_up(head_dim, 32))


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
) -> None:
    blocks, slots = _locate(cache, positions, block_table[: len(positions)])
    heads = [part.unflatten(-1, (-1, head_dim)) for part in (keys, values)]
    cache[blocks, :, :, slots, :head_dim] = torch.stack(heads, dim=-2).to(cache.dtype)


@device_op(like_first, shared=("cache", "block_table", "sinks"))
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
) -> Tensor:
    """Each query attends to its sequence up to its own position, as the cache holds it.

    A `softcap` other than 0 squeezes the scores. A sink is one more score a head, with no value.
    """
    results = []
    for query, at, table in zip(queries, positions, block_table, strict=False):
        reach = window or int(at.max()) + 1
        seen = torch.arange(max(0, int(at.min()) + 1 - reach), int(at.max()) + 1)
        blocks, slots = _locate(cache, seen, table)
        keys, values = cache[blocks, :, :, slots, :head_dim].float().unbind(2)  # [seen, kv, dim]
        grouped = query.to(cache.dtype).float().unflatten(-1, (keys.shape[1], -1, head_dim))
        scores = torch.einsum("tkgd,skd->kgts", grouped, keys) * scale
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        distance = at[:, None] - seen
        scores = scores.masked_fill((distance < 0) | (distance >= reach), -torch.inf)
        if sinks is not None:
            extra = sinks.view(*scores.shape[:2], 1, 1).expand(*scores.shape[:3], 1)
            scores = torch.cat([scores, extra], dim=-1)
        weights = scores.softmax(-1)[..., : len(seen)]
        results.append(torch.einsum("kgts,skd->tkgd", weights, values).flatten(1))
    return torch.stack(results)


def _locate(cache: Tensor, positions: Tensor, block_table: Tensor) -> tuple[Tensor, Tensor]:
    """The block of each position, and its slot there."""
    block_size = cache.shape[3]
    positions = positions.long()
    entries = positions // block_size % block_table.shape[-1]
    return block_table.gather(-1, entries).long(), positions % block_size

"""Mixers that carry a state of fixed size from token to token.

`state` holds one in each of its slots. `slots` is [batch, tokens, 2]: where each row reads the
state, and where it writes the next. Rows run in order, and one at position 0 starts from zeros.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from npu_engine.device.ops.registry import device_op, like_first
from npu_engine.device.ops.rowwise import activate

STRIP = 32
MAX_TAPS = 32


def state_shape(slots: int, heads: int, depth: int, columns: int) -> tuple[int, ...]:
    """For a matrix [depth, columns] in each head, which is stored in strips of columns."""
    return (slots, heads * -(-columns // STRIP), depth, STRIP)


@device_op(like_first, shared=("weight", "bias"), mutates=("state",))
def causal_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    state: Tensor,
    slots: Tensor,
    positions: Tensor,
) -> Tensor:
    """Each channel along time. `weight` is [channels, 1, taps]; the state is the latest inputs."""
    sums = []
    states = _each_state(state, slots, positions, 1, x.shape[-1])
    for (earlier,), row in zip(states, x.flatten(0, 1), strict=True):
        window = torch.cat([earlier, row[None]])
        sums.append((window * weight[:, 0].T).sum(0))
        earlier.copy_(window[1:])
    result = torch.stack(sums).view(x.shape)
    return activate(result if bias is None else result + bias, activation, None)


@device_op(like_first, mutates=("state",))
def linear_attention(
    values: Tensor,
    keys: Tensor,
    queries: Tensor,
    decay: Tensor,
    beta: Tensor | None,
    heads: int,
    state: Tensor,
    slots: Tensor,
    positions: Tensor,
) -> Tensor:
    """Each head's state decays, gains the outer product of key and value, and answers the query.

    That is Mamba 2. With `beta` it is a gated delta net, whose value is first cut to that share of
    what the state does not yet predict. `decay` has a factor for each head, or for each of its
    key's dimensions. Neighbouring heads may share a key and a query.
    """
    results, depth = [], state.shape[2]
    states = _each_state(state, slots, positions, heads, values.shape[-1] // heads)
    for row, memory in enumerate(states):  # [heads, key dim, value dim]
        key, query = (x.flatten(0, 1)[row].view(-1, depth, 1) for x in (keys, queries))
        key, query = (x.repeat_interleave(heads // len(x), 0) for x in (key, query))
        update = values.flatten(0, 1)[row].view(heads, 1, -1)
        memory *= decay.flatten(0, 1)[row].view(heads, -1, 1)
        if beta is not None:
            update = (update - key.mT @ memory) * beta.flatten(0, 1)[row].view(heads, 1, 1)
        memory += key * update
        results.append(query.mT @ memory)
    return torch.stack(results).view(values.shape)


def _each_state(
    state: Tensor, slots: Tensor, positions: Tensor, heads: int, columns: int
) -> Iterator[Tensor]:
    """Each row's [heads, depth, columns], which is stored once the caller has changed it."""
    for (source, target), position in zip(
        slots.flatten(0, 1).tolist(), positions.flatten().tolist(), strict=True
    ):
        strips = state[source].clone() if position else torch.zeros_like(state[source])
        matrices = strips.unflatten(0, (heads, -1)).transpose(1, 2).flatten(2)[..., :columns]
        yield matrices
        padded = pad(matrices, (0, -columns % STRIP)).unflatten(-1, (-1, STRIP))
        state[target] = padded.transpose(1, 2).flatten(0, 1)

"""Choosing and scoring tokens. `logits` is [batch, 1, vocabulary]; settings are [batch, 1]."""

import torch
from torch import Tensor

from npu_engine.device.ops.registry import device_op, like_first, rows_of

# The values of `adjusted`. A mask alone spares the host a row of biases, which is 32 times as wide.
UNADJUSTED, ADJUSTED, MASKED = range(3)


@device_op(lambda _, positions, *__: (torch.empty_like(positions), torch.empty_like(positions)))
def sample(
    logits: Tensor,
    positions: Tensor,
    seed: Tensor,
    temperature: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    min_p: Tensor,
    forced: Tensor,
    adjusted: Tensor,
    repetition_penalty: Tensor,
    seen: Tensor,
    bias: Tensor,
    allowed: Tensor,
) -> tuple[Tensor, Tensor]:
    """Each row's next token, and whether its logits were finite.

    A row whose `forced` is not negative takes that token. An ADJUSTED row reads the last four
    arguments, and a MASKED one only the last; `seen` and `allowed` hold a bit a token. The random
    number depends on `seed` and `positions` alone.
    """
    tokens = forced.clamp_min(0)
    is_finite = logits.isfinite().all(-1)
    for row in map(tuple, (is_finite & (forced < 0)).nonzero().tolist()):
        scores = logits[row]
        if adjusted[row] == ADJUSTED:
            scores = _penalize(scores, repetition_penalty[row], seen[row]) + bias[row]
        if adjusted[row] != UNADJUSTED:
            scores = scores.masked_fill(~_bits(allowed[row], len(scores)), -torch.inf)
        if not scores.max().isfinite():
            is_finite[row] = False
        elif temperature[row] == 0:
            tokens[row] = scores.argmax()
        else:
            weights = ((scores - scores.max()) / temperature[row]).exp().double()
            weights = _filter(weights, int(top_k[row]), float(top_p[row]), float(min_p[row]))
            point = _uniform(int(seed[row]), int(positions[row])) * weights.sum()
            tokens[row] = (weights.cumsum(0) > point).int().argmax()
    return tokens, is_finite.int()


def _penalize(logits: Tensor, penalty: Tensor, seen: Tensor) -> Tensor:
    penalized = torch.where(logits > 0, logits / penalty, logits * penalty)
    return torch.where(_bits(seen, len(logits)), penalized, logits)


def _bits(words: Tensor, count: int) -> Tensor:
    return (words[..., None] >> torch.arange(32) & 1).flatten(-2)[..., :count].bool()


def _filter(weights: Tensor, top_k: int, top_p: float, min_p: float) -> Tensor:
    """Zeroes what top-k, then top-p, then min-p leave out. Ties stay or go together."""
    ranked = weights.sort(descending=True).values
    if 0 < top_k < len(ranked):
        ranked = ranked[ranked >= ranked[top_k - 1]]
    if top_p < 1:
        ranked = ranked[ranked >= ranked[(ranked.cumsum(0) < top_p * ranked.sum()).sum()]]
    return weights * (weights >= max(float(ranked[-1]), min_p))


def _uniform(seed: int, counter: int) -> float:
    """In [0, 1): the output of SplitMix64 at `counter`."""
    bits = (seed + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return ((bits ^ bits >> 31) >> 11) / 2**53


@device_op(like_first)
def timestamp_filter(logits: Tensor, allowed: Tensor, first_timestamp: int) -> Tensor:
    """Hides the tokens that are not `allowed`, as a logit of -1e30.

    If the timestamps are then together likelier than any one other token, it hides those too.
    """
    kept = logits.masked_fill(~_bits(allowed, logits.shape[-1]), -1e30)
    text, times = kept[..., :first_timestamp], kept[..., first_timestamp:]
    time_is_due = times.logsumexp(-1, keepdim=True) > text.amax(-1, keepdim=True)
    return torch.cat([text.masked_fill(time_is_due, -1e30), times], dim=-1)


def _scores(logits: Tensor, tokens: Tensor, _: Tensor, count: int) -> tuple[Tensor, ...]:
    chosen = torch.empty_like(tokens, dtype=torch.float32)
    return chosen, rows_of(logits, count, torch.int32), rows_of(logits, count)


@device_op(_scores)
def logprobs(
    logits: Tensor, tokens: Tensor, wanted: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The logprob of `tokens`, then the ids and logprobs of the `count` best.

    The results of a row that is not `wanted` are undefined.
    """
    scores = logits.log_softmax(-1)
    best = logits.argsort(dim=-1, descending=True, stable=True)[..., :count]
    return scores.gather(-1, tokens[..., None].long())[..., 0], best.int(), scores.gather(-1, best)

"""T5's relative positions, which MPNet has too: a learned score for each bucket of distances."""

import math

import torch
from torch import Tensor

from npu_engine.models.family import Reader
from npu_engine.models.spec import StackSpec
from npu_engine.weights.checkpoint import Checkpoint


def bucketed_bias(bidirectional: bool) -> Reader:
    """Spreads a stored [buckets, heads] out to the [heads, distances] that attention takes."""

    def read(checkpoint: Checkpoint, source: str, kind: str, spec: StackSpec) -> Tensor:
        table = checkpoint.tensor(f"{source}.{kind}")
        ahead = torch.arange(-spec.max_relative_distance, spec.max_relative_distance + 1)
        buckets = len(table) // 2 if bidirectional else len(table)
        distance = ahead.abs() if bidirectional else (-ahead).clamp_min(0)
        # Half the buckets hold one distance each, and the rest grow geometrically.
        exact = buckets // 2
        growth = (distance.clamp_min(exact) / exact).log() / math.log(
            spec.max_relative_distance / exact
        )
        far = (exact + (growth * (buckets - exact)).long()).clamp_max(buckets - 1)
        bucket = torch.where(distance < exact, distance, far)
        return table[bucket + buckets * (ahead > 0) * bidirectional].T

    return read

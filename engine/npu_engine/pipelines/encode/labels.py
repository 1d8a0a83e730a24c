"""What a classifier's logits mean, and the results of classifying."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.models.families.bert import MASKED, SEQUENCE
from npu_engine.models.family import HeadInput


@dataclass(frozen=True)
class TokenLabel:
    """`start` and `end` count characters of the input."""

    token: str
    start: int
    end: int
    label: str
    score: float


@dataclass(frozen=True)
class Candidate:
    token_id: int
    token: str
    score: float


@dataclass(frozen=True)
class MaskFill:
    start: int
    end: int
    candidates: list[Candidate]  # Best first.


@dataclass(frozen=True)
class Classification:
    """A model fills in one of three: `label` and `probs`, `tokens`, or `masks`."""

    label: str | None = None
    probs: list[float] | None = None
    tokens: list[TokenLabel] | None = None
    masks: list[MaskFill] | None = None


@dataclass(frozen=True)
class LabelSet:
    head: str  # How the architecture's name ends.
    names: list[str]
    problem: str | None
    head_input: HeadInput
    pad_token: int | None = None

    @classmethod
    def of(cls, head: str, config: Any, head_input: HeadInput = "cls") -> "LabelSet":
        names = [config.id2label[n] for n in range(config.num_labels)] if head != MASKED else []
        problem = config.problem_type if head == SEQUENCE else None
        pad_token = config.pad_token_id if head_input == "last_unpadded" else None
        return cls(head, names, problem, head_input, pad_token)

    def pool(self, tokens: Array, states: Array) -> Array:
        """[1, width]: what the head for a whole sequence is given."""
        if self.head_input in ("cls", "mean"):
            return states.mean(axis=0)[None] if self.head_input == "mean" else states[:1]
        return states[[np.flatnonzero(tokens != self.pad_token).max(initial=0)]]

    def scores(self, logits: Array) -> Array:
        """As transformers' pipelines give them."""
        if self.problem == "regression":
            return logits.copy()
        if self.problem == "multi_label_classification" or len(self.names) == 1:
            return sigmoid(logits)
        weights = np.exp(logits - logits.max())
        shares: Array = weights / weights.sum()
        return shares


def sigmoid(logits: Array) -> Array:
    shares: Array = np.exp(-np.logaddexp(0, -logits))
    return shares


def best_of(scores: Array, count: int) -> Array:
    """[2, count]: the best ids, which a float32 holds exactly, and their scores."""
    ids = np.argpartition(-scores, count - 1)[:count]
    ids = ids[np.lexsort((ids, -scores[ids]))]
    return np.stack([ids.astype(np.float32), scores[ids]])

"""Finds where a speaker's turns start and stop, in sound that is still arriving."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npu_engine.errors import InvalidRequestError
from npu_engine.media.audio import SAMPLE_RATE
from npu_engine.media.vad import (
    CHUNK,
    NEARBY_CHUNKS,
    SPEECH_THRESHOLD,
    VoiceDetector,
    loudest_nearby,
)

_SYLLABLE = 5 * CHUNK  # A shorter sound starts no turn.
_LONGEST_MS = 10_000


@dataclass(frozen=True, kw_only=True)
class TurnDetection:
    threshold: float = SPEECH_THRESHOLD  # The probability of speech at which it starts.
    prefix_padding_ms: int = 300  # How much sound before that belongs to the turn.
    silence_duration_ms: int = 500  # A pause this long ends it.

    def __post_init__(self) -> None:
        limits = {
            "threshold": 1,
            "prefix_padding_ms": _LONGEST_MS,
            "silence_duration_ms": _LONGEST_MS,
        }
        for name, most in limits.items():
            if not 0 <= (value := getattr(self, name)) <= most:
                raise InvalidRequestError(f"{name} must be from 0 to {most}, not {value}.", name)


class Edge(NamedTuple):
    is_start: bool
    sample: int  # Counted from the first one heard. A start may lie before that.


class TurnDetector:
    """What it finds does not depend on how the sound is cut into pieces."""

    def __init__(self) -> None:
        self.settings = TurnDetection()
        self.is_speaking = False  # In the latest chunk.
        self._in_turn = False
        self._voice = VoiceDetector()
        self._levels = np.zeros(2 * NEARBY_CHUNKS, np.float32)  # Only earlier chunks are known.
        self._unscanned = np.zeros(0, np.float32)
        self._scanned = self._last_change = 0

    def __call__(self, samples: np.ndarray) -> list[Edge]:
        held = np.concatenate([self._unscanned, samples])
        whole = len(held) - len(held) % CHUNK
        chunks, self._unscanned = held[:whole].reshape(-1, CHUNK), held[whole:]
        if not whole:
            return []
        levels = np.concatenate([self._levels, chunks.std(axis=1)])
        self._levels, self._voice.threshold = levels[len(chunks) :], self.settings.threshold
        return list(filter(None, map(self._step, self._voice(chunks, loudest_nearby(levels)))))

    def end_turn(self) -> None:
        """Speech that goes on starts another."""
        self._in_turn, self._last_change = False, self._scanned

    def _step(self, is_speaking: bool) -> Edge | None:
        if is_speaking != self.is_speaking:
            self.is_speaking, self._last_change = is_speaking, self._scanned
        self._scanned += CHUNK
        needed = _SYLLABLE if is_speaking else _samples(self.settings.silence_duration_ms)
        if is_speaking == self._in_turn or self._scanned - self._last_change < needed:
            return None
        self._in_turn = is_speaking
        start = self._last_change - _samples(self.settings.prefix_padding_ms)
        return Edge(is_speaking, start if is_speaking else self._scanned)


def _samples(milliseconds: int) -> int:
    return milliseconds * SAMPLE_RATE // 1000

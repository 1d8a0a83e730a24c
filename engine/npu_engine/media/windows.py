"""Cuts a recording at pauses into windows that can be transcribed apart, and keeps its speech."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_engine.media.audio import SAMPLE_RATE

FRAME = SAMPLE_RATE // 50  # Speech is marked, and cut, in frames of 20 ms.

_PAUSE_FRAMES = 15  # Longer than the gap before a stop consonant, so a cut is between words.
_MARGIN_FRAMES = 25  # What is kept beside speech, where over twice this is dropped.
# A window ends at a pause this long: Whisper loses time across one, and puts words to its noise.
_BREAK_FRAMES = 200
# Where the language may change, so does a shorter pause, once there is enough speech to tell it by.
_TURN_PAUSE_FRAMES, _TURN_FRAMES = 20, 150
_SYLLABLE_FRAMES = 8  # The detector takes the onset of a note for speech, but not for this long.
_BRIEFEST_FRAMES = 3  # Anything shorter is a click.
_LOUD_DB = -30
_DB_PER_SECOND = 0.5  # How much quieter an earlier pause must be, for wasting part of a window.


@dataclass(frozen=True)
class Window:
    first_sample: int
    samples: np.ndarray
    is_speech: np.ndarray  # For each whole frame.

    @property
    def start(self) -> float:
        return self.first_sample / SAMPLE_RATE

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def speech_seconds(self) -> float:
        return int(self.is_speech.sum()) * FRAME / SAMPLE_RATE

    @property
    def is_faint(self) -> bool:
        return bool((_decibels(_power(self.samples)) > _LOUD_DB).sum() < _BRIEFEST_FRAMES)

    def speech_runs(self) -> list[tuple[int, int]]:
        """The first frame of each stretch of speech, and the one after its last."""
        edges = np.flatnonzero(np.diff(self.is_speech, prepend=False, append=False)).tolist()
        runs = zip(edges[::2], edges[1::2], strict=True)
        return [(first, end) for first, end in runs if end - first >= _SYLLABLE_FRAMES]

    def part(self, first: int, end: int | None = None) -> "Window":
        """Between two frames. The last frame takes along the few samples after it."""
        stop = None if end is None or end >= len(self.is_speech) else end * FRAME
        samples = self.samples[first * FRAME : stop]
        return Window(self.first_sample + first * FRAME, samples, self.is_speech[first:end])

    def followed_by(self, later: "Window") -> "Window":
        return Window(
            self.first_sample,
            np.concatenate([self.samples, later.samples]),
            np.concatenate([self.is_speech, later.is_speech]),
        )

    def trimmed(self) -> "Window | None":
        """It without any long pause at either end, or None if nobody speaks."""
        if not (runs := self.speech_runs()):
            return None
        frames = len(self.is_speech)
        return self.part(_excess(runs[0][0]), frames - _excess(frames - runs[-1][1]))


def cut_windows(blocks: Iterable[Window], longest: int, at_turns: bool = False) -> Iterator[Window]:
    """Windows of at most `longest` samples, in order. Only about one is held at a time.

    `at_turns` also cuts at the short pauses where another speaker may take over.
    """
    held = Window(0, np.zeros(0, np.float32), np.zeros(0, bool))
    for block in blocks:
        held = held.followed_by(block)
        while len(held.samples) > longest:
            window, held = _take_window(held, longest // FRAME, at_turns)
            yield from filter(None, [window])
    while held.speech_runs():
        window, held = _take_window(held, longest // FRAME, at_turns)
        yield from filter(None, [window])


def late_pause(samples: np.ndarray) -> int:
    """The frame at which to cut a window that is full."""
    return best_pause(samples, (len(samples) // FRAME - _PAUSE_FRAMES) // 2, _DB_PER_SECOND)


def best_pause(samples: np.ndarray, earliest: int, db_per_second: float = 0.0) -> int:
    """The frame in the middle of the quietest stretch from `earliest` on."""
    power = _power(np.diff(samples, prepend=samples[0]))
    stretches = _decibels(sliding_window_view(power, _PAUSE_FRAMES).mean(axis=1))
    costs = stretches - np.arange(len(stretches)) * (db_per_second * FRAME / SAMPLE_RATE)
    return earliest + int(costs[earliest:].argmin()) + _PAUSE_FRAMES // 2


def _take_window(held: Window, frames: int, at_turns: bool) -> tuple[Window | None, Window]:
    """The next window, or None if only a pause was dropped; and what is still held."""
    runs = held.speech_runs()
    # With no speech in sight, a word may still be just beginning at the end.
    if lead := _excess(runs[0][0] if runs else len(held.is_speech)):
        return None, held.part(lead)
    ahead = Window(held.first_sample, held.samples[: frames * FRAME], held.is_speech[:frames])
    end = _first_break(runs, frames, at_turns)
    if end is None and len(held.samples) > len(ahead.samples):
        end = late_pause(ahead.samples)
    end = end or frames
    return ahead.part(0, end).trimmed(), held.part(end)


def _first_break(runs: list[tuple[int, int]], frames: int, at_turns: bool) -> int | None:
    """The middle of the first pause that must end a window of at most `frames`."""
    spoken = 0
    for (first, end), (resumes, _) in pairwise(runs):
        if resumes > frames:
            break
        spoken += end - first
        may_turn = at_turns and spoken >= _TURN_FRAMES
        if resumes - end >= (_TURN_PAUSE_FRAMES if may_turn else _BREAK_FRAMES):
            return (end + resumes) // 2
    return None


def _excess(pause_frames: int) -> int:
    return pause_frames - _MARGIN_FRAMES if pause_frames > 2 * _MARGIN_FRAMES else 0


def _power(samples: np.ndarray) -> np.ndarray:
    frames = samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)
    power: np.ndarray = frames.var(axis=1, dtype=np.float64)
    return power


def _decibels(power: np.ndarray) -> np.ndarray:
    decibels: np.ndarray = 10 * np.log10(power + 1e-10)
    return decibels

"""Cuts a recording at pauses into windows that can be transcribed apart, and drops its silence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_engine.device.arrays import Array
from npu_engine.tasks.speech.audio import SAMPLE_RATE

FRAME = SAMPLE_RATE // 50  # Cuts fall between frames of 20 ms.

_PAUSE_FRAMES = 15  # Longer than the gap before a stop consonant, so a cut is between words.
_MARGIN_FRAMES = 25  # The silence that is kept beside sound, where over twice this is dropped.
_INAUDIBLE_DB = -75
_LOUD_DB = -30
_CONTRAST_DB = 6  # Speech rises at least this far above the noise, which is steady.
_DB_PER_SECOND = 0.5  # How much quieter an earlier pause must be, for wasting part of a window.


@dataclass(frozen=True)
class Window:
    first_sample: int
    samples: Array

    @property
    def start(self) -> float:
        return self.first_sample / SAMPLE_RATE

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    def part(self, first: int, end: int | None = None) -> "Window":
        return Window(self.first_sample + first, self.samples[first:end])

    def sounding(self) -> "Window | None":
        """It without any long silence at either end, or None if it is all silence."""
        heard = np.flatnonzero(_is_sound(self.samples))
        if len(heard) == 0:
            return None
        before, after = int(heard[0]), len(self.samples) // FRAME - 1 - int(heard[-1])
        lead, tail = (n - _MARGIN_FRAMES if n > 2 * _MARGIN_FRAMES else 0 for n in (before, after))
        return self.part(lead * FRAME, len(self.samples) - tail * FRAME)


def cut_windows(audio: Iterable[Array], longest: int) -> Iterator[Window]:
    """Windows of at most `longest` samples, in order. Only about one is held at a time."""
    first, held = 0, [np.zeros(0, np.float32)]
    for run in audio:
        held.append(run)
        while sum(map(len, held)) > longest:
            pending = Window(first, np.concatenate(held))
            sound = pending.part(0, longest).sounding()
            if sound is None:
                end = longest - _MARGIN_FRAMES * FRAME  # A word may be just beginning.
            elif sound.first_sample > first:
                end = sound.first_sample - first
            else:
                end = _best_pause(pending.samples[:longest])
                yield from filter(None, [pending.part(0, end).sounding()])
            first, held = first + end, [pending.samples[end:]]
    yield from filter(None, [Window(first, np.concatenate(held)).sounding()])


def _best_pause(samples: Array) -> int:
    """The middle of a quiet stretch in the second half, the later the better."""
    power = _power(np.diff(samples, prepend=samples[0]))
    stretches = _decibels(sliding_window_view(power, _PAUSE_FRAMES).mean(axis=1))
    costs = stretches - np.arange(len(stretches)) * (_DB_PER_SECOND * FRAME / SAMPLE_RATE)
    half = len(costs) // 2
    return (half + int(costs[half:].argmin()) + _PAUSE_FRAMES // 2) * FRAME


def _is_sound(samples: Array) -> Array:
    """For each frame."""
    if len(samples) < FRAME:
        return np.zeros(0, bool)
    level = _decibels(_power(samples))
    # Differences flatten the spectrum of rumble, whose own level wanders from frame to frame.
    sharpness = _decibels(_power(np.diff(samples, prepend=samples[0])))
    stands_out = sharpness > np.percentile(sharpness, 10) + _CONTRAST_DB
    is_sound: Array = (level > _LOUD_DB) | (stands_out & (level > _INAUDIBLE_DB))
    return is_sound


def _power(samples: Array) -> Array:
    frames = samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)
    power: Array = frames.var(axis=1, dtype=np.float64)
    return power


def _decibels(power: Array) -> Array:
    decibels: Array = 10 * np.log10(power + 1e-10)
    return decibels

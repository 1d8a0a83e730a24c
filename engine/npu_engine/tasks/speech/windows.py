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
_BRIEFEST_FRAMES = 3  # Anything shorter is a click.
_LOUD_DB = -30
_CONTRAST = 2  # Speech has at least this many times the power of the noise, which is steady.
_TAPER = np.hanning(FRAME)
_SPEECH_BINS = slice(2, 80)  # 100 to 4,000 Hz.
_INAUDIBLE = 10 ** (-75 / 10) * np.square(_TAPER).sum()  # In one bin, of noise at -75 dB.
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

    @property
    def is_faint(self) -> bool:
        return not _lasting(_decibels(_power(self.samples)) > _LOUD_DB).any()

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
    frames = _frames(samples)
    centred = frames - frames.mean(axis=1, keepdims=True)
    spectra = np.square(np.abs(np.fft.rfft(centred * _TAPER)[:, _SPEECH_BINS]))
    totals = spectra.sum(axis=1)
    noise = spectra[totals <= np.percentile(totals, 20)].mean(axis=0)
    # Each bin is set against its own noise, so that rumble or hum hides only the bins it fills.
    stands_out = (spectra / (noise + _INAUDIBLE)).mean(axis=1) > _CONTRAST
    return _lasting(stands_out | (_decibels(_power(samples)) > _LOUD_DB))


def _lasting(flags: Array) -> Array:
    """Whether most of the frames around each are set."""
    around = np.pad(flags, _BRIEFEST_FRAMES - 1), 2 * _BRIEFEST_FRAMES - 1
    lasting: Array = sliding_window_view(*around).sum(axis=1) >= _BRIEFEST_FRAMES
    return lasting


def _frames(samples: Array) -> Array:
    return samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)


def _power(samples: Array) -> Array:
    power: Array = _frames(samples).var(axis=1, dtype=np.float64)
    return power


def _decibels(power: Array) -> Array:
    decibels: Array = 10 * np.log10(power + 1e-10)
    return decibels

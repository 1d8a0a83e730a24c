"""Whisper's log-mel spectrogram, computed only where there is sound, and on the caller's thread."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from transformers.audio_utils import mel_filter_bank

from npu_engine.media.audio import SAMPLE_RATE

HOP = 160
_SPAN = 400
_TAPER = np.hanning(_SPAN + 1)[:-1].astype(np.float32)
_FLOOR = 1e-10


class Spectrogram:
    def __init__(self, bins: int, frames: int) -> None:
        self._shape = (bins, frames)
        bank = mel_filter_bank(
            _SPAN // 2 + 1, bins, 0, SAMPLE_RATE / 2, SAMPLE_RATE, norm="slaney", mel_scale="slaney"
        )
        # A filter covers a few frequencies. A dense product would wake BLAS's threads, which then
        # spin on the device's cores.
        self._filters = [
            (np.flatnonzero(taps), taps[taps > 0, None].astype(np.float32)) for taps in bank.T
        ]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """[bins, frames], as if the samples were padded with silence."""
        total = self._shape[1]
        heard = np.pad(samples, (0, min(_SPAN, total * HOP - len(samples))))
        frames = sliding_window_view(np.pad(heard, _SPAN // 2, "reflect"), _SPAN)[::HOP][:total]
        spectrum = np.fft.rfft(frames * _TAPER)
        power = np.ascontiguousarray((spectrum.real**2 + spectrum.imag**2).T)
        mel = np.zeros(self._shape, np.float32)
        for row, (frequencies, taps) in zip(mel, self._filters, strict=True):
            row[: len(frames)] = (power[frequencies] * taps).sum(axis=0)
        logs = np.log10(np.maximum(mel, _FLOOR))
        scaled: np.ndarray = (np.maximum(logs, logs.max() - 8) + 4) / 4
        return scaled

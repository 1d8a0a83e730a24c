"""Voice activity detection: Silero's network for 16 kHz, in NumPy, on the caller's thread."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import distribution

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file

from npu_engine.media.windows import FRAME, Window

CHUNK = 512  # The network gives one probability for this many samples.

_CONTEXT = 64  # The samples before a chunk that the network also sees.
_FFT = 256
_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}
_HIDDEN = 128

_BLOCK = 320 * CHUNK  # About 10 s, in whole frames too.
SPEECH_THRESHOLD, _HYSTERESIS = 0.5, 0.7  # Silero's own: speech starts at 0.5, and ends at 0.35.
# The network misses quiet speech, so a chunk is raised until the loudest near it has this RMS.
_TARGET_RMS, _MAX_GAIN, NEARBY_CHUNKS = 0.1, 1000, 16
_INAUDIBLE_RMS = 1e-5  # -100 dBFS. Raised, the residue of a codec can pass for a voice.


def mark_speech(audio: Iterable[np.ndarray]) -> Iterator[Window]:
    """All of the recording, in blocks that say where someone speaks."""
    detector = VoiceDetector()
    for index, block in enumerate(_blocks(audio)):
        chunks = np.pad(block, (0, -len(block) % CHUNK)).reshape(-1, CHUNK)
        flags = detector(chunks, loudest_nearby(np.pad(chunks.std(axis=1), NEARBY_CHUNKS)))
        middles = np.arange(len(block) // FRAME) * FRAME + FRAME // 2
        yield Window(index * _BLOCK, block, np.array(flags)[middles // CHUNK])


def _blocks(audio: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    held = np.zeros(0, np.float32)
    for run in audio:
        held = np.concatenate([held, run])
        while len(held) >= _BLOCK:
            yield held[:_BLOCK]
            held = held[_BLOCK:]
    if len(held):
        yield held


def loudest_nearby(levels: np.ndarray) -> np.ndarray:
    """Of each run of 2 * NEARBY_CHUNKS + 1 chunks' levels."""
    loudest: np.ndarray = sliding_window_view(levels, 2 * NEARBY_CHUNKS + 1).max(axis=1)
    return loudest


class VoiceDetector:
    """Holds the state of one recording."""

    threshold = SPEECH_THRESHOLD

    def __init__(self) -> None:
        self._network, self._is_speaking = SileroVad(), False

    def __call__(self, chunks: np.ndarray, nearby_levels: np.ndarray) -> list[bool]:
        """Whether someone speaks in each of the next [chunks, CHUNK]."""
        gains = _TARGET_RMS / nearby_levels.clip(_TARGET_RMS / _MAX_GAIN, _TARGET_RMS)
        flags = []
        for probability in self._network(chunks, gains) * (nearby_levels > _INAUDIBLE_RMS):
            least = self.threshold * (_HYSTERESIS if self._is_speaking else 1)
            self._is_speaking = bool(probability >= least)
            flags.append(self._is_speaking)
        return flags


class SileroVad:
    """Holds the state of one recording.

    Each product is a stack of small ones, a chunk each. One large product would wake BLAS's
    threads, which then spin on the device's cores.
    """

    def __init__(self) -> None:
        self._weights = _load_weights()
        self._context = np.zeros(_CONTEXT, np.float32)
        self._hidden = self._cell = np.zeros(_HIDDEN, np.float32)

    def __call__(self, chunks: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """The probability of speech in each of the next [chunks, CHUNK], scaled by its gain."""
        weights = self._weights
        x = self._magnitudes(chunks) * gains[:, None, None]
        for name, stride in _STRIDES.items():
            padded = np.pad(x, [(0, 0), (1, 1), (0, 0)])
            taps = sliding_window_view(padded, 3, axis=1)[:, ::stride]  # [chunks, steps, in, 3]
            x = taps.reshape(*taps.shape[:2], -1) @ weights[f"{name}.weight"]
            x = np.maximum(x + weights[f"{name}.bias"], 0)
        x = x @ weights["lstm_cell.weight_ih"] + weights["lstm_cell.bias_ih"]
        hidden = self._lstm(x[:, 0] + weights["lstm_cell.bias_hh"])
        logits = np.maximum(hidden[:, None], 0) @ weights["final_conv.weight"]
        return _sigmoid(logits.ravel() + weights["final_conv.bias"])

    def _magnitudes(self, chunks: np.ndarray) -> np.ndarray:
        """[chunks, 4 steps, frequencies]"""
        contexts = np.vstack([self._context, chunks[:, -_CONTEXT:]])
        self._context = contexts[-1]
        padded = np.pad(np.hstack([contexts[:-1], chunks]), [(0, 0), (0, _CONTEXT)], "reflect")
        steps = sliding_window_view(padded, _FFT, axis=1)[:, :: _FFT // 2]
        # The first convolution is a Fourier transform, so its filter for 0 Hz is the taper.
        magnitudes: np.ndarray = np.abs(
            np.fft.rfft(steps * self._weights["stft_conv.weight"][:, 0])
        )
        return magnitudes

    def _lstm(self, inputs: np.ndarray) -> np.ndarray:
        """[chunks, 4 * hidden], the inputs' share of the gates -> [chunks, hidden]"""
        recurrent, outputs = self._weights["lstm_cell.weight_hh"], []
        for row in inputs:
            gates = (row + self._hidden @ recurrent).reshape(4, _HIDDEN)
            input_gate, forget_gate, _, output_gate = _sigmoid(gates)
            self._cell = forget_gate * self._cell + input_gate * np.tanh(gates[2])
            self._hidden = output_gate * np.tanh(self._cell)
            outputs.append(self._hidden)
        return np.array(outputs)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    result: np.ndarray = 0.5 + 0.5 * np.tanh(0.5 * x)  # Cannot overflow.
    return result


@cache
def _load_weights() -> dict[str, np.ndarray]:
    """Matrices are [in, out]. The package is not imported: that sets PyTorch's thread count."""
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    return {
        name: tensor.reshape(len(tensor), -1).T.copy() if tensor.ndim > 1 else tensor
        for name, tensor in load_file(str(path)).items()
    }

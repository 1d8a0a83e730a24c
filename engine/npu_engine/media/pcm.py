"""Decodes bare mono audio, in pieces of any size, to 16 kHz."""

from typing import Literal, NamedTuple, cast

import av
import numpy as np

from npu_engine.media.audio import SAMPLE_RATE

# 16-bit little-endian samples at 24 kHz, and G.711's μ-law and A-law at 8 kHz.
Encoding = Literal["pcm", "pcmu", "pcma"]


class _Form(NamedTuple):
    codec: str
    rate: int
    sample_bytes: int


_FORMS = {
    "pcm": _Form("pcm_s16le", 24_000, 2),
    "pcmu": _Form("pcm_mulaw", 8_000, 1),
    "pcma": _Form("pcm_alaw", 8_000, 1),
}


class PcmDecoder:
    def __init__(self, encoding: Encoding) -> None:
        self.encoding, self._form = encoding, _FORMS[encoding]
        self._codec = cast(av.AudioCodecContext, av.CodecContext.create(self._form.codec, "r"))
        self._codec.sample_rate, self._codec.layout = self._form.rate, "mono"
        self._resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
        self._odd_byte = b""  # A piece may end in the middle of a sample.

    def __call__(self, data: bytes) -> np.ndarray:
        data = self._odd_byte + data
        whole = len(data) - len(data) % self._form.sample_bytes
        self._odd_byte = data[whole:]
        frames = self._codec.decode(av.Packet(data[:whole])) if whole else []
        runs = [out.to_ndarray()[0] for frame in frames for out in self._resampler.resample(frame)]
        return np.concatenate([np.zeros(0, np.float32), *runs])

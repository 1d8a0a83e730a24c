"""Decodes a recording, a little at a time, to mono at 16 kHz."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain, groupby
from types import SimpleNamespace
from typing import Any, BinaryIO, cast

import av
import numpy as np
from av.container import InputContainer

from npu_engine.device.arrays import Array
from npu_engine.errors import InvalidRequestError

SAMPLE_RATE = 16_000
_RATES = range(1_000, 768_001)  # Outside these, resampling a small file could take gigabytes.
_LOUDEST = 64  # Past any clipping: such a file holds 16-bit integers, saved as floats.

# No playlist format is listed, and no protocol, so a file can name nothing outside itself.
_CONFINED = {
    "format_whitelist": "aac,aiff,amr,caf,flac,matroska,mov,mp3,mpeg,ogg,w64,wav",
    "protocol_whitelist": "none",
}
_FORMATS = "wav, flac, mp3, aac, m4a, mp4, ogg, opus or webm"


def read_audio(file: BinaryIO, max_seconds: float) -> Iterator[Array]:
    """Runs of float32 samples. The file must be seekable, since an m4a's index may come last."""
    _refuse_long_early(file, max_seconds)
    samples = 0
    with _opened(file) as container:
        # A recording that was joined from others may change its form midway.
        for _, frames in groupby(_decode(container), _form_of):
            for run in _resample(frames):
                samples += len(run)
                _check_length(samples / SAMPLE_RATE, max_seconds)
                yield run
    if samples == 0:
        raise InvalidRequestError("The file's audio track holds no sound that decodes.", "file")


def _refuse_long_early(file: BinaryIO, max_seconds: float) -> None:
    """Packets state their lengths, and reading those takes a small part of decoding's time."""
    with _opened(file) as container:
        stream = container.streams.audio[0]
        tick, ticks = float(stream.time_base or Fraction()), 0
        for packet in _packets(container):
            ticks += packet.duration or 0
            _check_length(ticks * tick - 1, max_seconds)  # They count an encoder's padding too.


def _check_length(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        message = f"The recording is longer than the limit of {max_seconds:g} seconds."
        raise InvalidRequestError(message, "file")


@contextmanager
def _opened(file: BinaryIO) -> Iterator[InputContainer]:
    size = file.seek(0, io.SEEK_END)
    if size == 0:
        raise InvalidRequestError("The file is empty.", "file")

    def seek(offset: int, whence: int) -> int:
        """A damaged index may point anywhere. FFmpeg expects a number then, not an exception."""
        try:
            return file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            return -1

    file.seek(0)
    # With no name, FFmpeg goes by the content alone.
    nameless: Any = SimpleNamespace(read=file.read, seek=seek, tell=file.tell)
    try:
        with av.open(
            nameless, "r", container_options=_CONFINED, metadata_errors="ignore"
        ) as opened:
            if not opened.streams.audio:
                raise InvalidRequestError("The file has no audio track.", "file")
            yield opened
    except av.FFmpegError as error:
        message = f"The file cannot be decoded ({error.strerror}); send {_FORMATS}."
        raise InvalidRequestError(message, "file") from error


def _packets(container: InputContainer) -> Iterator["av.Packet[Any]"]:
    # A recording that was cut off ends in half a packet.
    with suppress(av.InvalidDataError, av.EOFError):
        yield from container.demux(audio=0)


def _decode(container: InputContainer) -> Iterator[av.AudioFrame]:
    for packet in _packets(container):
        with suppress(av.FFmpegError):  # As players do, skip a damaged packet.
            yield from cast(list[av.AudioFrame], packet.decode())


def _form_of(frame: av.AudioFrame) -> tuple[str, str, int]:
    if frame.sample_rate not in _RATES:
        message = (
            f"The sample rate must be {_RATES[0]} to {_RATES[-1]} Hz, not {frame.sample_rate}."
        )
        raise InvalidRequestError(message, "file")
    return frame.format.name, frame.layout.name, frame.sample_rate


def _resample(frames: Iterator[av.AudioFrame]) -> Iterator[Array]:
    # The channels are averaged here, since FFmpeg mixes only the layouts that it can name.
    resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=SAMPLE_RATE)
    for frame in chain(frames, [None]):
        if frame is not None:
            frame.pts = None  # Time is counted in samples; a browser's clock has gaps.
        for second in resampler.resample(frame):
            mono = second.to_ndarray().reshape(second.samples, -1).mean(axis=1)
            if not np.isfinite(mono).all():
                raise InvalidRequestError("The file holds samples that are not finite.", "file")
            if np.abs(mono).max(initial=0) > _LOUDEST:
                message = "The file's float samples are far outside -1 to 1; scale them to that."
                raise InvalidRequestError(message, "file")
            yield mono

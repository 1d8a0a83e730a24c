"""Decodes a recording, a little at a time, to mono at 16 kHz."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, groupby
from types import SimpleNamespace
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer

from npu_engine.errors import InvalidRequestError
from npu_engine.media.channels import Downmix
from npu_engine.media.timeline import place_frames

SAMPLE_RATE = 16_000
_RATES = range(1_000, 768_001)  # Outside these, resampling a small file could take gigabytes.
_LOUDEST = 64  # Past any clipping: such a file holds 16-bit integers, saved as floats.

# No playlist format is listed, and no protocol, so a file can name nothing outside itself.
_CONFINED = {
    "format_whitelist": "aac,aiff,amr,asf,au,avi,caf,flac,matroska,mov,mp3,mpeg,mpegts,ogg,w64,wav",
    "protocol_whitelist": "none",
}
_BY_INDEX = {"fflags": "+sortdts"}  # Only its index tells an AVI's times after a damaged part.
_FORMATS = "wav, flac, mp3, aac, m4a, mp4, ogg, opus, webm, mkv, wma, amr, avi, ts, aiff or au"

_UNTIMED = ("aac", "mp3")  # Bare runs of frames, so nothing says how long a damaged part was.
_MOST_LOST_SECONDS = 1.0


def read_audio(file: BinaryIO, max_seconds: float) -> Iterator[np.ndarray]:
    """Runs of float32 samples. The file must be seekable, since an m4a's index may come last."""
    _refuse_long_early(file, max_seconds)
    samples = 0
    with _opened(file) as container:
        for run in _runs(container):
            samples += len(run)
            _check_length(samples / SAMPLE_RATE, max_seconds)
            yield run
    if samples == 0:
        raise InvalidRequestError("The file's audio track holds no sound that decodes.", "file")


def read_samples(samples: np.ndarray, max_seconds: float) -> Iterator[np.ndarray]:
    """The same, from samples that are already mono at 16 kHz."""
    is_float_vector = samples.ndim == 1 and samples.dtype.kind == "f"
    if not (is_float_vector and len(samples) and np.abs(samples).max() <= _LOUDEST):
        raise InvalidRequestError("Samples must be one row of floats, from -1 to 1.", "file")
    _check_length(len(samples) / SAMPLE_RATE, max_seconds)
    for first in range(0, len(samples), SAMPLE_RATE):
        yield samples[first : first + SAMPLE_RATE].astype(np.float32)


def _runs(container: InputContainer) -> Iterator[np.ndarray]:
    """With silence in the place of what is missing, so that later times are kept."""
    samples, placed = 0, place_frames(container, _decode(container))
    # A recording that was joined from others may change its form midway.
    for (start, _), stretch in groupby(placed, lambda each: (each[0], _form_of(each[1]))):
        pause = _silence(round(start * SAMPLE_RATE) - samples)
        for run in chain(pause, _resample(frame for _, frame in stretch)):
            samples += len(run)
            yield run


def _silence(samples: int) -> Iterator[np.ndarray]:
    for first in range(0, samples, SAMPLE_RATE):
        yield np.zeros(min(SAMPLE_RATE, samples - first), np.float32)


def _refuse_long_early(file: BinaryIO, max_seconds: float) -> None:
    """Packets state their lengths, and reading those takes a small part of decoding's time."""
    with _opened(file) as container:
        tick, ticks = float(_track(container).time_base or Fraction()), 0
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
            nameless, "r", container_options=_CONFINED | _BY_INDEX, metadata_errors="ignore"
        ) as opened:
            if not opened.streams.audio:
                raise InvalidRequestError("The file has no audio track.", "file")
            yield opened
    except av.FFmpegError as error:
        message = f"The file cannot be decoded ({error.strerror}); send {_FORMATS}."
        raise InvalidRequestError(message, "file") from error


def _track(container: InputContainer) -> av.AudioStream:
    """The one that a player would choose: the first marked as default, or else the first."""
    return max(
        container.streams.audio, key=lambda s: av.stream.Disposition.default in s.disposition
    )


def _packets(container: InputContainer) -> Iterator["av.Packet[Any]"]:
    try:
        yield from container.demux(_track(container))
    except (av.InvalidDataError, av.EOFError):
        return  # A recording that was cut off ends in half a packet.
    except av.BlockingIOError as error:  # The search for the next packet gave up.
        raise InvalidRequestError("The file has a long damaged part; repair it.", "file") from error


def _decode(container: InputContainer) -> Iterator[av.AudioFrame]:
    seconds, decoded_bytes, header_bytes = 0.0, 0, 0
    damaged_at: float | None = None
    for packet in _packets(container):
        try:
            frames: list[av.AudioFrame] = packet.decode()
        except av.FFmpegError:  # As players do, skip a damaged packet.
            if b"ID3" in bytes(packet):  # The tags of a file that was joined on.
                header_bytes += packet.size
            elif damaged_at is None and decoded_bytes:
                damaged_at = seconds
            continue
        if not decoded_bytes:
            header_bytes = packet.pos or 0
        decoded_bytes += packet.size
        for frame in frames:
            _check_rate(frame.sample_rate)
            seconds += frame.samples / frame.sample_rate
            yield frame
    if container.format.name in _UNTIMED and damaged_at is not None and damaged_at < seconds:
        lost_bytes = (container.size or 0) - header_bytes - decoded_bytes
        if lost_bytes / decoded_bytes * seconds > _MOST_LOST_SECONDS:
            message = f"The file is damaged at {damaged_at:.1f} s, so its later times are unknown."
            raise InvalidRequestError(message, "file")


def _check_rate(rate: int) -> None:
    if rate not in _RATES:
        message = f"The sample rate must be {_RATES[0]} to {_RATES[-1]} Hz, not {rate}."
        raise InvalidRequestError(message, "file")


def _form_of(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _resample(frames: Iterator[av.AudioFrame]) -> Iterator[np.ndarray]:
    # The channels are mixed here, since FFmpeg mixes only the layouts that it can name.
    resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=SAMPLE_RATE)
    first = next(frames)
    downmix = Downmix(first.layout.nb_channels)
    for frame in chain([first], frames, [None]):
        if frame is not None:
            frame.pts = None  # Within a stretch, time is counted in samples.
        for second in resampler.resample(frame):
            channels = second.to_ndarray().reshape(second.samples, -1).T.copy()
            if not np.isfinite(channels).all():
                raise InvalidRequestError("The file holds samples that are not finite.", "file")
            if np.abs(channels).max(initial=0) > _LOUDEST:
                message = "The file's float samples are far outside -1 to 1; scale them to that."
                raise InvalidRequestError(message, "file")
            yield downmix(channels)

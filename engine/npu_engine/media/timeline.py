"""Keeps a recording's times where its sound has gaps: a pause in recording, or lost packets."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import av
from av.container import InputContainer

_JITTER_SECONDS = 0.1  # A browser's clock wavers by less, and the sound has no gap there.
# A later start, or a longer leap in a broadcast, is the clock of a live stream and not a pause.
_LONGEST_WAIT_SECONDS = 600


def place_frames(
    container: InputContainer, frames: Iterable[av.AudioFrame]
) -> Iterator[tuple[float, av.AudioFrame]]:
    """Each frame, with the time in seconds at which its unbroken stretch of sound starts."""
    may_restart = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
    origin, start, position = _origin(container), 0.0, 0.0
    for frame, following in pairwise(chain(frames, [None])):
        assert frame is not None
        seconds = frame.samples / frame.sample_rate
        if frame.time is not None and _agrees(following, frame.time + seconds):
            origin = frame.time - position if origin is None else origin
            gap = frame.time - origin - position
            if may_restart and not -_JITTER_SECONDS <= gap <= _LONGEST_WAIT_SECONDS:
                origin += gap
            elif gap > _JITTER_SECONDS:
                start = position = position + gap
        position += seconds
        yield start, frame


def _origin(container: InputContainer) -> float | None:
    """The container's time at the start of the recording. None: that of the first sound."""
    start = (container.start_time or 0) / av.time_base
    counts_from_zero = container.format.name.startswith(("matroska", "mov"))
    if counts_from_zero and start <= _LONGEST_WAIT_SECONDS:
        return 0.0
    return start if len(container.streams) > 1 else None  # The picture may start first.


def _agrees(following: av.AudioFrame | None, end: float) -> bool:
    """One damaged timestamp must not move all that follows, so the next has to bear it out."""
    if following is None or following.time is None:
        return False
    return abs(following.time - end) <= _JITTER_SECONDS

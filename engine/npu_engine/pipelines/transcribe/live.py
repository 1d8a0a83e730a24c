"""Speech as it is spoken: its turns, the excerpts to transcribe, and the text that they add."""

from array import array
from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.errors import InvalidRequestError
from npu_engine.media.audio import SAMPLE_RATE
from npu_engine.media.pcm import Encoding, PcmDecoder
from npu_engine.media.turns import TurnDetection, TurnDetector
from npu_engine.media.windows import FRAME, late_pause
from npu_engine.pipelines.transcribe.results import Transcript
from npu_engine.pipelines.transcribe.stable_text import StableText

# In samples.
_LONGEST_EXCERPT = 30 * SAMPLE_RATE  # Whisper's window.
_PARTIAL_STEP = SAMPLE_RATE  # The new sound that is worth another partial pass.
_LEAST_COMMIT = SAMPLE_RATE // 10


class TurnEvent(NamedTuple):
    """`started` and `stopped` come only from turn detection, and `text` may precede `committed`."""

    kind: Literal["started", "stopped", "committed", "text", "completed"]
    turn: int  # Counted from 0.
    seconds: float = 0.0  # When it started or stopped or, once it is completed, its length.
    text: str = ""  # What is added or, once it is completed, all that was.


@dataclass(eq=False)
class _Turn:
    index: int
    start: int
    text: str = ""
    stable: StableText = field(default_factory=StableText)
    language: str | None = None  # Of its first excerpt. A short last one could be taken for any.
    partial_language: str | None = None  # Of its last partial pass.
    is_dropped: bool = False


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Sound for `Engine.transcription`, whose result goes to `LiveTranscription.record`."""

    samples: Array
    is_partial: bool
    _turn: _Turn
    _start: int
    _ends_turn: bool = False

    @property
    def turn(self) -> int:
        return self._turn.index

    @property
    def language(self) -> str | None:
        """The name of the one that its turn began in, if that is known."""
        return self._turn.language


class LiveTranscription:
    """It runs no model: its user transcribes the `backlog` in order, and any `partial` excerpts.

    Besides that backlog, it holds at most 30 s of sound. It is for one thread.
    """

    def __init__(self) -> None:
        self.backlog: deque[Excerpt] = deque()
        self._decode, self._detector = PcmDecoder("pcm"), TurnDetector()
        self._detects_turns = True
        self._held, self._start = array("f"), 0  # The sound of no excerpt yet, and where it starts.
        self._turn: _Turn | None = None  # The one that is open.
        self._num_turns = 0
        self._partial_end, self._has_new_speech = 0, False  # Of the last partial, and since it.

    @property
    def seconds(self) -> float:
        """Of all the sound that it was given."""
        return self._end / SAMPLE_RATE

    @property
    def nbytes(self) -> int:
        """Of sound, with a partial excerpt's copy."""
        return 8 * len(self._held) + sum(each.samples.nbytes for each in self.backlog)

    def configure(self, encoding: Encoding, detection: TurnDetection | None) -> None:
        """By default, "pcm" and `TurnDetection()`. With no detection, only `commit` ends a turn."""
        if encoding != self._decode.encoding:
            self._decode = PcmDecoder(encoding)
        if detection and not self._detects_turns and not self._turn:
            self._detector.end_turn()
        self._detects_turns, self._detector.settings = bool(detection), detection or TurnDetection()

    def append(self, data: bytes) -> list[TurnEvent]:
        samples, events = self._decode(data), []
        self._held.frombytes(samples.tobytes())
        edges = self._detector(samples)
        if not self._detects_turns:
            edges = []
            self._turn = self._turn or self._open(self._start)
        for is_start, sample in edges:
            if is_start and not self._turn:
                self._turn = turn = self._open(max(sample, self._start))
                events.append(TurnEvent("started", turn.index, turn.start / SAMPLE_RATE))
            elif not is_start and self._turn:
                events.append(TurnEvent("stopped", self._turn.index, sample / SAMPLE_RATE))
                events.append(self._close(self._turn, sample))
        self._has_new_speech |= self._detector.is_speaking
        if self._turn:
            self._cut_long(self._turn, self._end)
        elif len(self._held) > _LONGEST_EXCERPT:
            self._take(self._end - _LONGEST_EXCERPT // 2)
        return events

    def commit(self) -> list[TurnEvent]:
        """End the open turn. Between turns, make one of what is held."""
        heard = self._end - (self._turn.start if self._turn else self._start)
        if heard < _LEAST_COMMIT:
            message = (
                f"A turn needs 100 ms of audio, and there is {1000 * heard // SAMPLE_RATE} ms."
            )
            raise InvalidRequestError(message)
        self._detector.end_turn()
        return [self._close(self._turn or self._open(self._start), self._end)]

    def finish(self) -> list[TurnEvent]:
        """Commit the open turn, if there is one."""
        return self.commit() if self._turn and self._end - self._turn.start >= _LEAST_COMMIT else []

    def clear(self) -> None:
        """Forget the sound that is not committed. Its turn will never be completed."""
        if self._turn:
            self._drop(self._turn)
        self._take(self._end)
        self._turn = None
        self._detector.end_turn()

    @property
    def has_partial(self) -> bool:
        """In a pause that may end the turn, a partial pass would only be in the final one's way."""
        is_due = self._has_new_speech and self._end - self._partial_end >= _PARTIAL_STEP
        may_end = self._detects_turns and not self._detector.is_speaking
        is_open = self._turn is not None and not self._turn.is_dropped
        return is_open and is_due and not (may_end or self.backlog)

    def partial(self) -> Excerpt | None:
        """The open turn's sound so far, if it is worth a pass."""
        if not (self._turn and self.has_partial):
            return None
        self._partial_end, self._has_new_speech = self._end, False
        return Excerpt(np.array(self._held, np.float32), True, self._turn, self._start)

    def record(self, excerpt: Excerpt, transcript: Transcript | None) -> list[TurnEvent]:
        """With no transcript, a final excerpt has failed, and the rest of its turn is dropped."""
        turn = excerpt._turn
        text = "".join(segment.text for segment in transcript.segments) if transcript else ""
        if excerpt.is_partial:
            if not (transcript and turn is self._turn and excerpt._start == self._start):
                return []
            # In a few seconds the language is easily mistaken, and then so is every word.
            before, turn.partial_language = turn.partial_language, transcript.language
            return self._add(
                turn, turn.stable.propose(text if before == transcript.language else "")
            )
        if transcript is None or turn.is_dropped:
            self._drop(turn)
            return []
        self.backlog.remove(excerpt)
        if text and transcript.language != "unknown":
            turn.language = transcript.language
        events = self._add(turn, turn.stable.settle(text, not excerpt._ends_turn))
        if excerpt._ends_turn:
            seconds = (excerpt._start + len(excerpt.samples) - turn.start) / SAMPLE_RATE
            events.append(TurnEvent("completed", turn.index, seconds, turn.text))
        return events

    @property
    def _end(self) -> int:
        return self._start + len(self._held)

    def _open(self, start: int) -> _Turn:
        self._take(start)
        self._num_turns, self._partial_end = self._num_turns + 1, start
        return _Turn(self._num_turns - 1, start)

    def _close(self, turn: _Turn, end: int) -> TurnEvent:
        self._cut_long(turn, end)
        self._queue(turn, end, ends_turn=True)
        self._turn = None
        return TurnEvent("committed", turn.index)

    def _cut_long(self, turn: _Turn, end: int) -> None:
        while end - self._start > _LONGEST_EXCERPT:
            pause = late_pause(np.array(self._held[:_LONGEST_EXCERPT], np.float32))
            self._queue(turn, self._start + pause * FRAME, ends_turn=False)

    def _queue(self, turn: _Turn, end: int, ends_turn: bool) -> None:
        start, samples = self._start, self._take(end)
        if not turn.is_dropped:
            self.backlog.append(Excerpt(samples, False, turn, start, ends_turn))

    def _take(self, end: int) -> Array:
        """The held sound up to there, which is then no longer held."""
        count, self._start = end - self._start, end
        samples, self._held = np.array(self._held[:count], np.float32), self._held[count:]
        return samples

    def _drop(self, turn: _Turn) -> None:
        turn.is_dropped = True
        self.backlog = deque(each for each in self.backlog if each._turn is not turn)

    def _add(self, turn: _Turn, text: str) -> list[TurnEvent]:
        text = (text if turn.text else text.lstrip()).rstrip()
        turn.text += text
        return [TurnEvent("text", turn.index, text=text)] if text else []

"""One recording on its way through a speech model, a few windows at a time."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from typing import BinaryIO

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.errors import GenerationError
from npu_engine.media.audio import SAMPLE_RATE, read_audio, read_samples
from npu_engine.media.vad import mark_speech
from npu_engine.media.windows import Window, cut_windows
from npu_engine.pipelines.results import Completion
from npu_engine.pipelines.served import ServedModel
from npu_engine.pipelines.transcribe.language import main_language
from npu_engine.pipelines.transcribe.results import (
    Segment,
    Transcript,
    TranscriptionParams,
    language_name,
)
from npu_engine.runtime.host_jobs import Children, HostJob
from npu_engine.runtime.job import End, Part, ResultJob
from npu_engine.runtime.loop import EngineLoop

WINDOWS_AT_ONCE = 4  # Enough to share most of a decode step's cost, and each takes a slot.


class WindowJob(ResultJob[list[Segment | Window]]):
    """Its result is its text, with any parts that are still to be decoded in their places."""

    detected_language: str | None = None  # Set as soon as it has detected one in real speech.


class SpeechModel(ServedModel, ABC):
    window_samples: int
    detects_language = False
    sole_language: str | None = None

    def __init__(self, name: str, max_model_len: int) -> None:
        super().__init__(name, max_model_len, ["transcribe"])

    @abstractmethod
    def check(self, params: TranscriptionParams) -> None:
        """Refuse what this model cannot do."""

    @abstractmethod
    def job(
        self, window: Window, params: TranscriptionParams, language: str | None
    ) -> WindowJob: ...


class Transcription(HostJob, ResultJob[Transcript]):
    """A job whose parts are its segments' texts. Iterating submits it, and yields the segments."""

    def __init__(
        self,
        model: SpeechModel,
        file: BinaryIO | Array,
        params: TranscriptionParams,
        loop: EngineLoop,
    ) -> None:
        model.check(params)
        self.model, self.priority = model.name, params.priority
        self._model, self._file, self._params, self._loop = model, file, params, loop
        self._language = params.language_code or model.sole_language
        self._samples = 0
        self.segments: list[Segment] = []  # One for each part that has been given.
        self._cancellation: GenerationError | None = None

    @property
    def transcript(self) -> Transcript:
        """As far as it has come."""
        found = language_name(self._language) if self._language else main_language(self.segments)
        return Transcript(self.segments, found, self._samples / SAMPLE_RATE)

    def result(self) -> Transcript:
        return self.transcript

    def cancel(self) -> None:
        """From any thread. The iteration ends with an error, and the work within a step."""
        self._cancellation = GenerationError("The transcription was cancelled.")
        self._loop.abort([self], self._cancellation)

    def __iter__(self) -> Iterator[Segment]:
        with closing(self._loop.follow(self)) as parts:
            yield from (self.segments[n] for n, part in enumerate(parts) if not part.is_last)

    def run(self, children: Children) -> Iterator[Part]:
        model, multilingual = self._model, self._params.multilingual
        blocks = mark_speech(self._audio(children))
        windows = cut_windows(blocks, model.window_samples, at_turns=multilingual)

        def start(window: Window) -> WindowJob:
            children.start(job := model.job(window, self._params, self._language))
            return job

        # In the recording's order, so a segment waits here for a gap before it to be decoded.
        pending: deque[WindowJob | Segment] = deque()
        while True:
            jobs = [each for each in pending if isinstance(each, WindowJob)]
            # One window finds the language for all: the earliest, not the quickest.
            if jobs and not (self._language or multilingual):
                self._language = jobs[0].detected_language
            needs_language = model.detects_language and not (self._language or multilingual)
            max_in_flight = 1 if needs_language else WINDOWS_AT_ONCE
            if pending and isinstance(segment := pending[0], Segment):
                self.segments.append(segment)
                pending.popleft()
                yield Completion(segment.text)
            elif len(jobs) < max_in_flight and (window := next(windows, None)):
                pending.append(start(window))
            elif not pending:
                break
            elif jobs[0] in children.unfinished:  # From here on, it is the first of `pending`.
                children.wait()
            else:
                pending.popleft()
                for part in reversed(jobs[0].result()):
                    pending.appendleft(start(part) if isinstance(part, Window) else part)
        yield End()

    def _audio(self, children: Children) -> Iterator[Array]:
        file, limit = self._file, self._params.max_seconds
        for run in (
            read_samples(file, limit) if isinstance(file, np.ndarray) else read_audio(file, limit)
        ):
            if self._cancellation:  # It may have come before the job was submitted.
                raise self._cancellation
            children.raise_if_aborted()
            self._samples += len(run)
            yield run

"""One recording on its way through a speech model, a few windows at a time."""

import queue
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from npu_engine.device.arrays import Array
from npu_engine.errors import GenerationError
from npu_engine.tasks.job import Job, Update
from npu_engine.tasks.loop import EngineLoop
from npu_engine.tasks.served import ServedModel
from npu_engine.tasks.speech.audio import SAMPLE_RATE, read_audio
from npu_engine.tasks.speech.language import main_language
from npu_engine.tasks.speech.results import Segment, Transcript, TranscriptionParams, language_name
from npu_engine.tasks.speech.vad import mark_speech
from npu_engine.tasks.speech.windows import Window, cut_windows

WINDOWS_AT_ONCE = 4  # Enough to share most of a decode step's cost, and each takes a slot.


class WindowJob(Job, ABC):
    window: Window
    heard_language: str | None = None  # Set as soon as it has detected one in real speech.

    @abstractmethod
    def read(self) -> list[Segment | Window]:
        """Once it has ended: its text, and in their places any parts still to be decoded."""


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


class Transcription:
    """Iterate over it for the segments, in order. The audio is decoded on that thread."""

    def __init__(
        self, model: SpeechModel, file: BinaryIO, params: TranscriptionParams, loop: EngineLoop
    ) -> None:
        model.check(params)
        self._model, self._file, self._params, self._loop = model, file, params, loop
        self._language = params.language_code or model.sole_language
        self._samples = 0
        self._segments: list[Segment] = []
        self._news: queue.SimpleQueue[Update[WindowJob] | None] = queue.SimpleQueue()
        self._accepted = self._cancelled = False

    @property
    def transcript(self) -> Transcript:
        """As far as it has come."""
        found = language_name(self._language) if self._language else main_language(self._segments)
        return Transcript(self._segments, found, self._samples / SAMPLE_RATE)

    def cancel(self) -> None:
        """From any thread. The iteration ends with an error, and the work within a step."""
        self._cancelled = True
        self._news.put(None)

    def __iter__(self) -> Iterator[Segment]:
        blocks, multilingual = mark_speech(self._audio()), self._params.multilingual
        windows = cut_windows(blocks, self._model.window_samples, at_turns=multilingual)
        # In the recording's order, so a segment waits here for a gap before it to be decoded.
        pending: deque[WindowJob | Segment] = deque()
        ended: set[WindowJob] = set()
        try:
            while True:
                # One window finds the language for all: the earliest, not the quickest.
                jobs = _jobs(pending)
                if jobs and self._settles_language(jobs[0]):
                    self._language = jobs[0].heard_language
                must_wait = self._model.detects_language and not (self._language or multilingual)
                room = len(jobs) < (1 if must_wait else WINDOWS_AT_ONCE)
                if pending and isinstance(segment := pending[0], Segment):
                    pending.popleft()
                    self._segments.append(segment)
                    yield segment
                elif room and (window := next(windows, None)):
                    pending.append(self._start(window))
                elif not pending:
                    return
                elif jobs[0] not in ended:
                    ended |= self._wait()
                else:
                    ended.remove(jobs[0])
                    pending.popleft()
                    for part in reversed(jobs[0].read()):
                        pending.appendleft(self._start(part) if isinstance(part, Window) else part)
        finally:
            self._loop.abort(_jobs(pending))

    def _audio(self) -> Iterator[Array]:
        for run in read_audio(self._file, self._params.max_seconds):
            self._check_wanted()
            self._samples += len(run)
            yield run

    def _start(self, window: Window) -> WindowJob:
        job = self._model.job(window, self._params, self._language)
        job.priority = self._params.priority
        self._loop.submit([job], self._listen, owed=self._accepted)
        self._accepted = True
        return job

    def _listen(self, updates: list[Update[WindowJob]]) -> None:
        for job, part in updates:
            if part.is_last or self._settles_language(job):
                self._news.put((job, part))

    def _wait(self) -> set[WindowJob]:
        """Until there is news. Returns the job, if it is that one has ended."""
        news = self._news.get()
        self._check_wanted()
        assert news is not None
        job, part = news
        if part.error:
            raise part.error
        return {job} if part.is_last else set()

    def _settles_language(self, job: WindowJob) -> bool:
        return bool(job.heard_language) and not (self._language or self._params.multilingual)

    def _check_wanted(self) -> None:
        if self._cancelled:
            raise GenerationError("The transcription was cancelled.")


def _jobs(pending: Iterable[WindowJob | Segment]) -> list[WindowJob]:
    return [each for each in pending if isinstance(each, WindowJob)]

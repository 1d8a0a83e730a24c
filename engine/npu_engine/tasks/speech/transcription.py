"""One recording on its way through a speech model, a few windows at a time."""

import queue
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO

from npu_engine.device.arrays import Array
from npu_engine.errors import GenerationError
from npu_engine.tasks.job import Job, Update
from npu_engine.tasks.loop import EngineLoop
from npu_engine.tasks.served import ServedModel
from npu_engine.tasks.speech.audio import SAMPLE_RATE, read_audio
from npu_engine.tasks.speech.results import Segment, Transcript, TranscriptionParams, language_name
from npu_engine.tasks.speech.windows import Window, cut_windows

WINDOWS_AT_ONCE = 4  # Enough to share most of a decode step's cost, and each takes a slot.


class WindowJob(Job, ABC):
    window: Window
    heard_language: str | None = None  # Set as soon as it has detected one in real speech.

    @abstractmethod
    def read(self) -> tuple[list[Segment], Window | None]:
        """Once it has ended: its text, and any end of its window that is still to be done."""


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
        return Transcript(
            self._segments, language_name(self._language), self._samples / SAMPLE_RATE
        )

    def cancel(self) -> None:
        """From any thread. The iteration ends with an error, and the work within a step."""
        self._cancelled = True
        self._news.put(None)

    def __iter__(self) -> Iterator[Segment]:
        windows = cut_windows(self._audio(), self._model.window_samples)
        running: deque[WindowJob] = deque()
        ended: set[WindowJob] = set()
        try:
            while True:
                # One window finds the language for all.
                must_wait = self._model.detects_language and self._language is None
                room = len(running) < (1 if must_wait else WINDOWS_AT_ONCE)
                if room and (window := next(windows, None)):
                    running.append(self._start(window))
                elif not running:
                    return
                elif running[0] not in ended:
                    ended |= self._wait()
                else:
                    ended.remove(running[0])
                    segments, rest = running.popleft().read()
                    if rest:
                        running.appendleft(self._start(rest))
                    self._segments += segments
                    yield from segments
        finally:
            self._loop.abort(running)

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
            if part.is_last or (job.heard_language and not self._language):
                self._news.put((job, part))

    def _wait(self) -> set[WindowJob]:
        """Until there is news. Returns the job, if it is that one has ended."""
        news = self._news.get()
        self._check_wanted()
        assert news is not None
        job, part = news
        if part.error:
            raise part.error
        self._language = self._language or job.heard_language
        return {job} if part.is_last else set()

    def _check_wanted(self) -> None:
        if self._cancelled:
            raise GenerationError("The transcription was cancelled.")

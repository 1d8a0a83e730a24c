"""One pass of Whisper's decoder over a window, and how its tokens become timed segments."""

from dataclasses import dataclass, field

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.media.windows import Window
from npu_engine.pipelines.transcribe.alignment import split_words, token_starts
from npu_engine.pipelines.transcribe.coverage import LEAST_PROGRESS, fill_gaps
from npu_engine.pipelines.transcribe.results import Segment, Word, compression_ratio, language_name
from npu_engine.pipelines.transcribe.vocabulary import SECONDS_PER_TICK, WhisperVocabulary

# The thresholds of Whisper's paper.
_REPETITIVE = 2.4
_UNSURE = -1.0
PROBABLY_SILENT = 0.6

_SURELY_SILENT = 0.8  # Whisper is confident of the words that it hears in faint noise.
# A chant does repeat itself, so that counts a little against an attempt. A loop never ends.
_REPETITION_COST, _LOOP_COST = 0.3, 100.0


@dataclass
class Attempt:
    vocabulary: WhisperVocabulary
    temperature: float
    is_faint: bool = False  # Its window.
    no_speech_prob: float = 0.0
    tokens: list[int] = field(default_factory=list)
    total_logprob: float = 0.0
    # By index in `tokens`: where the alignment heads looked from that token, [heads, positions].
    attention: dict[int, Array] = field(default_factory=dict)

    @property
    def avg_logprob(self) -> float:
        return self.total_logprob / len(self.tokens)

    @property
    def compression_ratio(self) -> float:
        return compression_ratio(self.vocabulary.spell(self.tokens).strip())

    @property
    def is_silent(self) -> bool:
        if self.is_faint and self.no_speech_prob > _SURELY_SILENT:
            return True
        return self.no_speech_prob > PROBABLY_SILENT and self.avg_logprob < _UNSURE

    @property
    def is_good(self) -> bool:
        is_sound = self.compression_ratio <= _REPETITIVE and self.avg_logprob >= _UNSURE
        return is_sound or self.is_silent

    @property
    def merit(self) -> float:
        if self.compression_ratio <= _REPETITIVE:
            return self.avg_logprob
        ended = self.tokens[-1] == self.vocabulary.end
        return self.avg_logprob - (_REPETITION_COST if ended else _LOOP_COST)

    def read(
        self, window: Window, language: str | None, translated: bool = False
    ) -> list[Segment | Window]:
        """Its segments, and among them the parts of the window that are still to be decoded."""
        if self.is_silent:
            return fill_gaps(window, [])
        written = "en" if translated else language
        spans, resume = self._spans(window.seconds)
        limit = window.seconds if resume is None else min(resume, window.seconds)

        def clock(seconds: float) -> float:
            # Rounded down, so that it stays inside the recording.
            return int((window.start + min(seconds, limit)) * 1000 + 1e-6) / 1000

        starts = self._starts(limit)
        segments = []
        for first, stop, end in spans:
            tokens, start = self.tokens[first:stop], self.vocabulary.seconds(self.tokens[first])
            text = self.vocabulary.spell(tokens).decode(errors="replace")
            if not text.strip() or start >= limit:
                continue
            pieces = [self.vocabulary.spell([token]) for token in tokens]
            words = [
                Word(word, clock(starts[first + begin]), clock(starts[first + finish]))
                for word, begin, finish in (split_words(pieces, written) if starts else [])
            ]
            segments.append(
                Segment(
                    start=clock(start),
                    end=clock(end),
                    text=text,
                    tokens=tokens,
                    words=words,
                    window_start=window.start,
                    temperature=self.temperature,
                    avg_logprob=self.avg_logprob,
                    compression_ratio=self.compression_ratio,
                    no_speech_prob=self.no_speech_prob,
                    language=language_name(language),
                )
            )
        if resume is None:
            return fill_gaps(window, segments)
        # The model says that it is not done, so even the least speech after that is decoded.
        stop = round(resume / SECONDS_PER_TICK)
        rest = window.part(stop).trimmed()
        return [*fill_gaps(window.part(0, stop), segments), *filter(None, [rest])]

    def _spans(self, seconds: float) -> tuple[list[tuple[int, int, float]], float | None]:
        """Each segment's first index, stop index and end; and the time to resume from, if any.

        The model leaves a last segment open when it has not heard, or had no room for, all of it.
        """
        vocabulary = self.vocabulary
        is_complete = self.tokens[-1] == vocabulary.end
        marks = [i for i, token in enumerate(self.tokens) if token >= vocabulary.first_timestamp]
        spans = [
            (opening, closing + 1, vocabulary.seconds(self.tokens[closing]))
            for opening, closing in zip(marks[::2], marks[1::2], strict=False)
        ]
        is_open = len(marks) % 2 == 1
        if (is_open or not is_complete) and spans and spans[-1][2] >= LEAST_PROGRESS:
            return spans, spans[-1][2]
        if is_open:
            spans.append((marks[-1], len(self.tokens) - is_complete, seconds))
        return spans, None

    def _starts(self, limit: float) -> list[float]:
        """When each token starts, and the last one ends. Empty if no attention was kept."""
        if not self.attention:
            return []
        # The attention from one token is spent on choosing the next.
        rows = np.stack([self.attention[index] for index in range(len(self.tokens) - 1)], axis=1)
        return [0.0, *(token_starts(rows) * SECONDS_PER_TICK).tolist(), limit]

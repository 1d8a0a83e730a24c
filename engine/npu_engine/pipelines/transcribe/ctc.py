"""Serves Wav2Vec2, which labels each frame with a letter or a blank and needs no decoder."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from npu_engine.errors import InvalidRequestError
from npu_engine.media.audio import SAMPLE_RATE
from npu_engine.media.windows import Window
from npu_engine.models.spec import WaveformEmbedSpec
from npu_engine.pipelines.transcribe.results import (
    Segment,
    TranscriptionParams,
    Word,
    compression_ratio,
    language_name,
)
from npu_engine.pipelines.transcribe.transcription import SpeechModel, WindowJob
from npu_engine.pipelines.transcribe.waveform_runner import (
    Waveform,
)
from npu_engine.runtime.batching import BatchJob
from npu_engine.weights.checkpoint import Checkpoint

# A segment ends at a pause this long, or at any word once it is this long.
_PAUSE_SECONDS = 0.4
_SEGMENT_SECONDS = 7.0


@dataclass(frozen=True)
class Alphabet:
    letters: Mapping[int, str]  # The blank and other control tokens are absent.
    separator: int | None

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Alphabet":
        settings = checkpoint.settings("tokenizer_config.json") or {}
        with checkpoint.reading("vocab.json"):
            ids = {str(piece): int(n) for piece, n in checkpoint.settings("vocab.json").items()}
            spell = str.lower if settings.get("do_lower_case") else str
            controls = {"<pad>", "<s>", "</s>", "<unk>", "[PAD]", "[UNK]"}
            letters = {n: spell(piece) for piece, n in ids.items() if piece not in controls}
            letters.pop(checkpoint.raw_config.get("pad_token_id", 0), None)
            return cls(letters, ids.get(settings.get("word_delimiter_token") or "|"))


class CtcModel(SpeechModel):
    def __init__(
        self,
        name: str,
        frames: int,
        waveform: WaveformEmbedSpec,
        alphabet: Alphabet,
        normalizes: bool,
    ) -> None:
        super().__init__(name, frames)
        self.window_samples = frames * waveform.hop
        self.waveform, self.alphabet, self._normalizes = waveform, alphabet, normalizes

    def check(self, params: TranscriptionParams) -> None:
        if params.translate:
            raise InvalidRequestError(f"{self.name} cannot translate.", "model")
        for name in ("prompt", "hotwords", "temperature", "multilingual"):
            if getattr(params, name):
                raise InvalidRequestError(f"{self.name} is a CTC model, and takes no {name}.", name)
        if params.beam_size > 1:
            raise InvalidRequestError(f"{self.name} is a CTC model, and has no beams.", "beam_size")

    def job(self, window: Window, params: TranscriptionParams, language: str | None) -> "CtcJob":
        samples = window.samples
        if self._normalizes:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        return CtcJob(self, window, Waveform.of(samples, self.waveform), params)


class CtcJob(BatchJob[Waveform], WindowJob):
    def __init__(
        self, model: CtcModel, window: Window, item: Waveform, params: TranscriptionParams
    ) -> None:
        super().__init__(model.name, [item])
        self.window, self._alphabet, self._word_times = window, model.alphabet, params.word_times
        self._language = language_name(params.language_code)
        self._frame_seconds = model.waveform.hop / SAMPLE_RATE

    def result(self) -> list[Segment | Window]:
        logits = self.items[0].result
        avg_logprob = -float(np.log(np.exp(logits - logits.max(1, keepdims=True)).sum(1)).mean())
        groups: list[list[tuple[Word, list[int]]]] = []
        for word, tokens in self._words(logits.argmax(axis=1).tolist()):
            if not groups or _ends_before(groups[-1][0][0], groups[-1][-1][0], word):
                groups.append([])
            groups[-1].append((word, tokens))
        whole = " ".join(word.word for group in groups for word, _ in group)
        return [
            Segment(
                start=group[0][0].start,
                end=group[-1][0].end,
                text="".join(f" {word.word}" for word, _ in group),
                tokens=[token for _, tokens in group for token in tokens],
                words=[word for word, _ in group if self._word_times],
                window_start=self.window.start,
                temperature=0.0,
                avg_logprob=avg_logprob,
                compression_ratio=compression_ratio(whole.encode()),
                no_speech_prob=0.0,
                language=self._language,
            )
            for group in groups
        ]

    def _words(self, labels: list[int]) -> Iterator[tuple[Word, list[int]]]:
        letters, separator = self._alphabet.letters, self._alphabet.separator
        for is_gap, run in groupby(enumerate(labels), lambda frame: frame[1] == separator):
            frames = [(index, label) for index, label in run if label in letters and not is_gap]
            # A label that lasts is one letter; only a blank between makes it two.
            tokens = [label for i, label in frames if i == 0 or labels[i - 1] != label]
            if tokens:
                start, end = map(self._clock, (frames[0][0], frames[-1][0] + 1))
                yield Word("".join(letters[token] for token in tokens), start, end), tokens

    def _clock(self, frame: int) -> float:
        return round(self.window.start + frame * self._frame_seconds, 3)


def _ends_before(first: Word, last: Word, word: Word) -> bool:
    return word.start - last.end >= _PAUSE_SECONDS or last.end - first.start >= _SEGMENT_SECONDS

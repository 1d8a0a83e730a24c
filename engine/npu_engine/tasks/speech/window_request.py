"""Whisper's decoding of one window, as a request of the scheduler that chat uses."""

import uuid
from collections.abc import Mapping

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.tasks.generation.params import SamplingParams
from npu_engine.tasks.generation.request import Request
from npu_engine.tasks.generation.results import Completion, TokenLogprob
from npu_engine.tasks.generation.sources import Source
from npu_engine.tasks.speech.attempt import PROBABLY_SILENT, Attempt
from npu_engine.tasks.speech.language import is_conclusive
from npu_engine.tasks.speech.results import Segment, TranscriptionParams
from npu_engine.tasks.speech.transcription import WindowJob
from npu_engine.tasks.speech.vocabulary import Vocabulary
from npu_engine.tasks.speech.windows import FRAME, Window

FALLBACK = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


class WindowRequest(Request, WindowJob):
    """Its first step, on the start token, finds the language and whether anyone speaks.

    A new attempt starts the request over, with the encoder's work still in its slot.
    """

    observes = True

    def __init__(
        self,
        model: str,
        vocabulary: Vocabulary,
        context: int,
        window: Window,
        spectrogram: Array,
        wanted: TranscriptionParams,
        language: str | None,
        prompt: list[int],
    ) -> None:
        super().__init__(
            model,
            [vocabulary.start],
            SamplingParams(),
            choice=0,
            max_tokens=context // 2,
            stop_tokens=(),
            tokenizer=vocabulary.tokenizer,
            vocab_size=vocabulary.size,
            source=Source(
                uuid.uuid4().hex, spectrogram.shape[1] // 2, {"spectrogram": spectrogram[None]}
            ),
        )
        self.window, self._is_faint = window, window.is_faint
        self.is_adjusted, self.watches_attention = True, wanted.word_times
        self._vocabulary, self._wanted, self._language = vocabulary, wanted, language
        self._preamble = [vocabulary.previous, *prompt] if prompt else []
        self._temperatures = list(FALLBACK if wanted.temperature == 0 else [wanted.temperature])
        self._best: Attempt | None = None
        self._conclusive_language: str | None = None
        self._begin()

    def wide_inputs(self, ahead: int = 0) -> dict[str, Array]:
        return {
            "allowed": self._vocabulary.allowed_after(self._attempt.tokens).view(np.int32)[None]
        }

    def draft(self, limit: int) -> list[int]:
        return []  # What is allowed changes with each token.

    def observe(self, position: int, outputs: Mapping[str, Array]) -> None:
        if position == self.answer_start - 1 and "logits" in outputs:
            self._hear(outputs["logits"])
        index = position - self.answer_start - len(self._lead_in)
        layers = [weights for name, weights in outputs.items() if name.startswith("weights.")]
        if self.watches_attention and layers and index >= 0:
            heads = np.concatenate(layers).reshape(-1, self.prompt_tokens)
            self._attempt.attention[index] = heads[:, : len(self.window.samples) // FRAME].copy()

    def append(self, token: int, logprob: TokenLogprob | None, part: Completion) -> None:
        assert logprob is not None
        if self.answer_start <= len(self._preamble):  # The language is known now.
            self._start_over()
        elif self.generated < len(self._lead_in):
            self.tokens.append(self._lead_in[self.generated])
        else:
            self.tokens.append(token)
            part.token_ids.append(token)
            self._attempt.tokens.append(token)
            self._attempt.total_logprob += logprob.logprob
            if token == self._vocabulary.end or self.generated >= self.max_tokens:
                self._conclude(part)

    def read(self) -> list[Segment | Window]:
        assert self._best is not None
        return self._best.read(self.window, self._language, self._wanted.translate)

    @property
    def _lead_in(self) -> list[int]:
        return self._vocabulary.lead_in(self._language, self._wanted.translate)

    def _begin(self) -> None:
        # A prompt would pull the detection toward its own language.
        self.tokens = [*(self._preamble if self._language else []), self._vocabulary.start]
        self.answer_start = len(self.tokens)
        self.params = SamplingParams(temperature=self._temperatures[0], logprobs=0)
        self.seed = len(self._temperatures)
        self._attempt = Attempt(self._vocabulary, self._temperatures[0], self._is_faint)

    def _start_over(self) -> None:
        self._begin()
        self.starts_over = True

    def _hear(self, logits: Array) -> None:
        weights = np.exp(logits - logits.max())
        self._attempt.no_speech_prob = float(weights[self._vocabulary.no_speech] / weights.sum())
        if self._language is None:
            languages = self._vocabulary.languages
            self._language = max(languages, key=lambda code: logits[languages[code]])
            scores = logits[list(languages.values())]
            if is_conclusive(self.window, float(1 / np.exp(scores - scores.max()).sum())):
                self._conclusive_language = self._language
            if self._attempt.no_speech_prob <= PROBABLY_SILENT:
                self.heard_language = self._conclusive_language

    def _conclude(self, part: Completion) -> None:
        attempt = self._attempt
        if self._best is None or attempt.merit > self._best.merit:
            self._best = attempt
        del self._temperatures[0]
        if attempt.is_good or not self._temperatures:
            part.finish_reason = "stop"
            if not self._best.is_silent:
                self.heard_language = self._conclusive_language
        else:
            self._start_over()

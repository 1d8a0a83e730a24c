"""Serves Whisper: a decoder behind an encoder of spectrograms."""

from dataclasses import replace

from npu_engine.errors import InvalidRequestError, LoadError
from npu_engine.models.spec import ModelSpec
from npu_engine.tasks.generation.loader import DecoderLoader
from npu_engine.tasks.origin import Origin
from npu_engine.tasks.served import check_text
from npu_engine.tasks.speech.results import TranscriptionParams
from npu_engine.tasks.speech.spectrogram import HOP, Spectrogram
from npu_engine.tasks.speech.transcription import SpeechModel
from npu_engine.tasks.speech.vocabulary import Vocabulary
from npu_engine.tasks.speech.window_request import WindowRequest
from npu_engine.tasks.speech.windows import FRAME, Window

_LEAST_CONTEXT = 64


class WhisperModel(SpeechModel):
    def __init__(
        self, name: str, spec: ModelSpec, context: int, full_context: int, vocabulary: Vocabulary
    ) -> None:
        super().__init__(name, context)
        assert spec.encoder is not None
        frames = 2 * spec.encoder.context
        # A shortened context has no room for all the words of a full window.
        self.window_samples = frames * HOP * context // full_context // FRAME * FRAME
        self.detects_language = bool(vocabulary.languages)
        self.sole_language = None if vocabulary.languages else "en"
        self._vocabulary = vocabulary
        self._prompt_room = context // 2 - 2  # Less the two control tokens around a prompt.
        self._spectrogram = Spectrogram(spec.encoder.mel_bins, frames)
        # Turbo and distilled models had their decoders cut down, then learnt only to transcribe.
        self._is_pruned = len(spec.layers) < len(spec.encoder.layers)
        self._can_align = any(layer.watched_heads for layer in spec.layers)

    def check(self, params: TranscriptionParams) -> None:
        check_text(params.prompt, "prompt")
        check_text(params.hotwords, "hotwords")
        if len(self._tokens(params.hotwords)) > self._prompt_room:
            message = f"hotwords takes at most {self._prompt_room} tokens; give fewer."
            raise InvalidRequestError(message, "hotwords")
        if params.language_code not in (None, "en", *self._vocabulary.languages):
            message = f"{self.name} does not know the language {params.language!r:.50}."
            raise InvalidRequestError(message, "language")
        if params.translate and not self.detects_language:
            raise InvalidRequestError(
                f"{self.name} knows only English, so cannot translate.", "model"
            )
        if params.translate and self._is_pruned:
            raise InvalidRequestError(
                f"{self.name} is a turbo or distilled Whisper, which was not trained to translate; "
                "use one with its whole decoder, such as openai/whisper-large-v3.",
                "model",
            )
        if params.multilingual and not self.detects_language:
            message = f"{self.name} knows only English, so cannot be multilingual."
            raise InvalidRequestError(message, "multilingual")
        if params.word_times and not self._can_align:
            raise InvalidRequestError(
                f"{self.name} gives no word times: its generation_config.json names no "
                "alignment_heads that it has.",
                "timestamp_granularities",
            )

    def job(
        self, window: Window, params: TranscriptionParams, language: str | None
    ) -> WindowRequest:
        return WindowRequest(
            self.name,
            self._vocabulary,
            self.max_model_len,
            window,
            self._spectrogram(window.samples),
            params,
            language,
            self._prompt(params),
        )

    def _prompt(self, params: TranscriptionParams) -> list[int]:
        """The hotwords, and as much of the prompt's tail as there is room for after them."""
        hotwords, prompt = self._tokens(params.hotwords), self._tokens(params.prompt)
        return hotwords + prompt[max(0, len(hotwords) + len(prompt) - self._prompt_room) :]

    def _tokens(self, text: str) -> list[int]:
        """Of a long text, only a tail that is sure to overflow the prompt's room."""
        if not text.strip():
            return []
        tokenizer = self._vocabulary.tokenizer
        tail = f" {text.strip()}"[-(self._prompt_room + 1) * tokenizer.longest_token :]
        # The space keeps what looks like a control token from being read as one.
        return list(tokenizer.encode(tail.replace("<|", "< |"), add_special_tokens=False).ids)


class WhisperLoader(DecoderLoader):
    def __init__(self, origin: Origin, spec: ModelSpec) -> None:
        settings = origin.checkpoint.settings("generation_config.json") or {}
        with origin.checkpoint.reading("generation_config.json"):
            self._vocabulary = Vocabulary(origin.tokenizer, spec.vocab_size, settings)
            # Distilled checkpoints may list heads of the layers that they lost.
            aligning = {(layer, head) for layer, head in settings.get("alignment_heads") or ()}
        layers = [
            replace(layer, watched_heads=[h for h in range(spec.heads) if (index, h) in aligning])
            for index, layer in enumerate(spec.layers)
        ]
        self._spec = replace(spec, layers=layers, first_timestamp=self._vocabulary.first_timestamp)
        super().__init__(origin, self._spec)

    def _model(self, context: int) -> WhisperModel:
        if context < _LEAST_CONTEXT:
            raise LoadError(f"Whisper needs a --max-model-len of at least {_LEAST_CONTEXT}.")
        full = self.origin.model_config.max_target_positions
        return WhisperModel(self.config.served_name, self._spec, context, full, self._vocabulary)

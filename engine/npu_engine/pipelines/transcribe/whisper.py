"""Serves Whisper: a decoder behind an encoder of spectrograms."""

import uuid

from npu_engine.device.arrays import Array
from npu_engine.errors import InvalidRequestError
from npu_engine.media.spectrogram import HOP, Spectrogram
from npu_engine.media.windows import FRAME, Window
from npu_engine.models.spec import DecoderSpec, SpectrogramEmbedSpec
from npu_engine.pipelines.decoding.sequence import DecodeJob, DecodeSequence, EncoderInput
from npu_engine.pipelines.served import check_text
from npu_engine.pipelines.transcribe.results import Segment, TranscriptionParams
from npu_engine.pipelines.transcribe.transcription import SpeechModel, WindowJob
from npu_engine.pipelines.transcribe.vocabulary import WhisperVocabulary
from npu_engine.pipelines.transcribe.whisper_policy import WhisperPolicy
from npu_engine.runtime.job import End, Part, Progress
from npu_engine.scheduling.beam_limits import BeamLimits


class WhisperJob(DecodeJob, WindowJob):
    def __init__(self, model: str, policy: WhisperPolicy, spectrogram: Array) -> None:
        self.model, self.policy = model, policy
        given = EncoderInput(
            uuid.uuid4().hex, spectrogram.shape[1] // 2, {"spectrogram": spectrogram[None]}
        )
        prompt = policy.begin_attempt()
        self.sequences = [DecodeSequence(prompt, policy, encoder_input=given, width=policy.width)]

    def take_part(self, is_last: bool) -> Part | None:
        """It reports early once it knows the language, so that later windows can start."""
        is_news = self.detected_language != self.policy.detected_language
        self.detected_language = self.policy.detected_language
        return End() if is_last else Progress() if is_news else None

    def result(self) -> list[Segment | Window]:
        return self.policy.read()


class WhisperModel(SpeechModel):
    def __init__(
        self,
        name: str,
        spec: DecoderSpec,
        context: int,
        full_context: int,
        vocabulary: WhisperVocabulary,
        beam_limits: BeamLimits,
    ) -> None:
        super().__init__(name, context)
        assert spec.encoder is not None
        assert isinstance(spec.encoder.embed, SpectrogramEmbedSpec)
        frames = 2 * spec.encoder.context
        # A shortened context has no room for all the words of a full window.
        self.window_samples = frames * HOP * context // full_context // FRAME * FRAME
        self.detects_language = bool(vocabulary.languages)
        self.sole_language = None if vocabulary.languages else "en"
        self._vocabulary, self._beam_limits = vocabulary, beam_limits
        self._prompt_room = context // 2 - 2  # Less the two control tokens around a prompt.
        self._spectrogram = Spectrogram(spec.encoder.embed.mel_bins, frames)
        # Turbo and distilled models had their decoders cut down, then learnt only to transcribe.
        self._is_pruned = len(spec.layers) < len(spec.encoder.layers)
        self._can_align = any(layer.cross and layer.cross.output_heads for layer in spec.layers)

    def check(self, params: TranscriptionParams) -> None:
        check_text(params.prompt, "prompt")
        check_text(params.hotwords, "hotwords")
        if len(self._tokens(params.hotwords)) > self._prompt_room:
            message = f"hotwords takes at most {self._prompt_room} tokens; give fewer."
            raise InvalidRequestError(message, "hotwords")
        if params.beam_size > 1:
            self._beam_limits.check(params.beam_size, 1, self.max_model_len - 1, "beam_size")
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

    def job(self, window: Window, params: TranscriptionParams, language: str | None) -> WhisperJob:
        spectrogram = self._spectrogram(window.samples)
        policy = WhisperPolicy(
            self._vocabulary,
            window,
            params,
            language,
            self._prompt(params),
            max_tokens=self.max_model_len // 2,
            encoder_length=spectrogram.shape[1] // 2,
        )
        return WhisperJob(self.name, policy, spectrogram)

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

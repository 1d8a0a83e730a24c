"""A transcription session's settings, and how `session.update` changes them."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self, cast

from fastapi.exceptions import RequestValidationError
from pydantic import ConfigDict, Field, ValidationError, model_validator

from npu_engine import InvalidRequestError, TranscriptionParams, TurnDetection
from npu_server.api.openai.schemas.common import Body

Unsupported = Mapping[str, tuple[object, ...]]
Encoding = Literal["pcm", "pcmu", "pcma"]
Name = Annotated[str, Field(max_length=256)]

_LONGEST_PROMPT = 16_384
# Where the beta had them. Passed over, they would leave the sound to be read in the wrong format.
_MOVED = {
    "input_audio_format": "format",
    "input_audio_transcription": "transcription",
    "input_audio_noise_reduction": "noise_reduction",
    "turn_detection": "turn_detection",
}


class Format(Body):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None

    @model_validator(mode="after")
    def _has_its_one_rate(self) -> Self:
        rate = 24_000 if self.type == "audio/pcm" else 8_000
        if self.rate not in (None, rate):
            raise InvalidRequestError(f"The rate of {self.type} is {rate}.", "rate")
        self.rate = rate
        return self

    @property
    def encoding(self) -> Encoding:
        return cast(Encoding, self.type.removeprefix("audio/"))


class Transcription(Body):
    unsupported: ClassVar[Unsupported] = {
        "delay": (),
        "temperature": (0,),
        "hotwords": (),
        "task": ("transcribe",),
    }

    model: Annotated[str, Field(max_length=4096)] | None = None
    language: Name | None = None
    languages: Annotated[list[Name], Field(max_length=1)] | None = None
    prompt: Annotated[str, Field(max_length=_LONGEST_PROMPT)] | None = None
    keywords: Annotated[list[Name], Field(max_length=256, fail_fast=True)] | None = None
    beam_size: int | None = None

    def params(self) -> TranscriptionParams:
        if self.language and self.languages:
            raise InvalidRequestError("Give language or languages, and not both.", "languages")
        return TranscriptionParams(
            language=self.languages[0] if self.languages else self.language,
            prompt=self.prompt or "",
            hotwords=", ".join(filter(str.strip, self.keywords or ())),
            beam_size=1 if self.beam_size is None else self.beam_size,
        )


class ServerVad(Body):
    """`create_response` and `interrupt_response` are about replies, and there never are any."""

    unsupported: ClassVar[Unsupported] = {"idle_timeout_ms": ()}

    type: Literal["server_vad"] = "server_vad"
    threshold: float = TurnDetection.threshold
    prefix_padding_ms: int = TurnDetection.prefix_padding_ms
    silence_duration_ms: int = TurnDetection.silence_duration_ms


class Input(Body):
    unsupported: ClassVar[Unsupported] = {"noise_reduction": ()}

    format: Format = Format()
    transcription: Transcription = Transcription()
    turn_detection: ServerVad | None = ServerVad()

    def detection(self) -> TurnDetection | None:
        given = self.turn_detection
        return TurnDetection(**given.model_dump(exclude={"type"})) if given else None


class Audio(Body):
    model_config = ConfigDict(extra="forbid")

    input: Input = Input()


class SessionSettings(Body):
    unsupported: ClassVar[Unsupported] = {"include": ([],)}

    type: Literal["transcription"] = "transcription"
    audio: Audio = Audio()

    def updated(self, changes: object) -> Self:
        for old in _MOVED.keys() & changes.keys() if isinstance(changes, dict) else ():
            raise InvalidRequestError(f"In place of {old}, set audio.input.{_MOVED[old]}.", old)
        try:
            return self.model_validate(_merged(self.model_dump(), changes))
        except ValidationError as error:
            first, *_ = error.errors(include_url=False, include_input=False)
            where = ("body", "session", *first["loc"])
            raise RequestValidationError([{**first, "loc": where}]) from None

    def with_model(self, name: str | None) -> Self:
        return self.updated({"audio": {"input": {"transcription": {"model": name}}}})


def _merged(old: object, new: object) -> object:
    """A field that is left out stays, and null resets it. A format is replaced whole."""
    if not isinstance(new, dict):
        return new
    merged = dict(old) if isinstance(old, dict) else {}
    for name, value in new.items():
        merged[name] = value if name == "format" else _merged(merged.get(name), value)
    # No turn detection is a setting of its own.
    return {name: v for name, v in merged.items() if v is not None or name == "turn_detection"}

"""/v1/audio/transcriptions and /v1/audio/translations"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NotRequired

from fastapi import UploadFile
from pydantic import Field, model_validator
from typing_extensions import TypedDict

from npu_engine import InvalidRequestError
from npu_server.api.openai.schemas.common import EVENTS
from npu_server.api.openai.schemas.queued import QueuedBody

# Other servers' ways to ask for beams or several tries, with the values that ask for none.
_OTHER_SEARCHES = {"num_beams": "1", "best_of": "1", "use_beam_search": "false"}
# The SDKs put brackets after a list's name, and curl users leave them out.
_LIST_SPELLINGS = {"timestamp_granularities": "timestamp_granularities[]", "hotwords[]": "hotwords"}


class AudioForm(QueuedBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "chunking_strategy": ("auto",),
        "chunking_strategy[type]": (),
        "n": ("1",),
        "seed": (),
        **{
            name + brackets: ()
            for name in ("include", "keywords", "known_speaker_names", "languages")
            for brackets in ("", "[]")
        },
    }

    file: UploadFile
    model: str | None = Field(None, description="By default, the first speech model served.")
    language: str | None = Field(None, description="A code or a name; by default, `auto`.")
    to_language: Literal["en"] | None = Field(None, description="For translations alone.")
    multilingual: bool = Field(False, description="Detect the language of each stretch of speech.")
    prompt: str | None = None
    hotwords: list[str] = Field([], description="Names and terms to expect.")
    temperature: float | None = None
    beam_size: int = Field(1, description="More than one is a beam search.")
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    stream: bool = False
    timestamp_granularities: list[Literal["word", "segment"]] = Field(
        [], alias="timestamp_granularities[]"
    )

    @model_validator(mode="before")
    @classmethod
    def _read_form(cls, fields: Any) -> Any:
        fields = {name: value for name, value in fields.items() if value != ""}
        for name, inert in _OTHER_SEARCHES.items():
            if str(fields.get(name, inert)).lower() != inert:
                raise InvalidRequestError(f"{name} is not supported; use beam_size.", name)
        for name in (
            ("patience", "length_penalty") if str(fields.get("beam_size", 1)) != "1" else ()
        ):
            if str(fields.get(name, 1)) not in ("1", "1.0"):
                raise InvalidRequestError(f"{name} is not supported; it is always 1.", name)
        for spelling, name in _LIST_SPELLINGS.items():
            if given := fields.pop(spelling, None):
                values = [given] if isinstance(given, str) else given
                fields[name] = (
                    [*fields.get(name, ()), *values] if isinstance(values, list) else given
                )
        return fields


class DurationUsage(TypedDict):
    type: Literal["duration"]
    seconds: int


class TimedWord(TypedDict):
    word: str
    start: float
    end: float


class TimedSegment(TypedDict):
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    language: NotRequired[str]  # The one spoken, with `multilingual`.


class TranscriptionReply(TypedDict):
    text: str
    usage: DurationUsage
    # The rest are for verbose_json.
    task: NotRequired[Literal["transcribe", "translate"]]
    language: NotRequired[str]
    duration: NotRequired[float]
    segments: NotRequired[list[TimedSegment]]
    words: NotRequired[list[TimedWord]]


AUDIO_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The text in `response_format` or, with `stream`, server-sent events.",
        "content": EVENTS
        | {kind: {"schema": {"type": "string"}} for kind in ("text/plain", "text/vtt")},
    }
}

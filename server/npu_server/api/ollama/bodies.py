"""Ollama's bodies, and how they are said as a chat's."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from npu_engine import Engine, InvalidRequestError
from npu_server.api.media import is_data_url
from npu_server.api.openai.schemas.chat import MAX_MESSAGES, ChatBody, ContentPart, Message
from npu_server.api.openai.schemas.common import Body, JsonObject, Strings, expecting
from npu_server.api.openai.schemas.queued import Count, QueuedBody, count_of
from npu_server.api.openai.schemas.tools import CalledFunction, PastCall, Tools
from npu_server.settings import Limits

# From a chat's name for a field to these routes'.
FIELD_NAMES = {
    "max_tokens": "num_predict",
    "structured_outputs": "format",
    "repetition_penalty": "repeat_penalty",
}

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_TERM = re.compile(f"({_NUMBER})({'|'.join(_UNITS)})")
_DURATION = re.compile(f"[+-]?(?:{_NUMBER}|(?:{_TERM.pattern})+)")


def _seconds(given: Any) -> Any:
    """A duration as Go writes it, such as "1h30m", or a bare number."""
    if not isinstance(given, str) or len(given) > 64 or not _DURATION.fullmatch(given):
        return given
    if not (terms := _TERM.findall(given)):
        return float(given)
    return (-1 if given[0] == "-" else 1) * sum(
        float(count) * _UNITS[unit] for count, unit in terms
    )


class Options(Body):
    """Those that only say how to load a model, such as `num_ctx`, are the server's to set."""

    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "mirostat": (0,),
        "tfs_z": (1,),
        "typical_p": (1,),
    }

    num_predict: int | None = Field(None, description="It is cut to what fits; -1 is no limit.")
    seed: int | None = None
    stop: Annotated[str | Strings | None, expecting("a list of strings")] = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None

    def for_chat(self) -> JsonObject:
        fields = self.model_dump(exclude={"num_predict", "seed"})
        limit = self.num_predict if (self.num_predict or 0) > 0 else None
        return fields | {"max_tokens": limit, "seed": None if self.seed == -1 else self.seed}


class OllamaBody(QueuedBody):
    keep_alive: Annotated[
        Annotated[float, Field(strict=True, allow_inf_nan=False)] | None,
        BeforeValidator(_seconds, float | str | None),
        expecting('a number of seconds, or a duration such as "5m"'),
    ] = Field(None, description="How long the model then stays loaded; below 0, for good.")

    @property
    def is_empty(self) -> bool:
        """If so, it only loads or unloads its model."""
        return False

    @property
    def keep_alive_seconds(self) -> float | None:
        return math.inf if (self.keep_alive or 0) < 0 else self.keep_alive

    def served_name(self, engine: Engine) -> str | None:
        """Clients add Ollama's default tag."""
        if self.model and self.model.endswith(":latest") and self.model not in engine.offered():
            return self.model.removesuffix(":latest")
        return self.model


class OllamaGenerationBody(OllamaBody, ABC):
    stream: bool | None = Field(None, description="True by default.")
    options: Options | None = None
    format: Annotated[
        Literal["", "json"] | JsonObject | None, expecting('"json", or a JSON schema')
    ] = None
    think: Annotated[
        bool | Annotated[str, Field(max_length=32)] | None, expecting("true, false or an effort")
    ] = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)
    truncate: bool | None = Field(None, description="Drop the oldest turns that do not fit.")

    @property
    def may_need_grammar(self) -> bool:
        return bool(self.format)

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "stop", count_of((self.options or Options()).stop), limits.max_stop_strings

    def as_chat(self) -> ChatBody:
        efforts: dict[object, str] = {True: "medium", False: "none"}
        return ChatBody.translated(
            **(self.options or Options()).for_chat(),
            **self._conversation(),
            model=self.model,
            stream=self.stream is not False,
            json_schema={} if self.format == "json" else self.format or None,
            reasoning_effort=efforts.get(self.think, self.think),
            logprobs=self.logprobs,
            top_logprobs=self.top_logprobs,
        )

    @abstractmethod
    def _conversation(self) -> JsonObject:
        """The chat's messages, and the fields that go with them."""


class OllamaCall(Body):
    id: str | None = None
    function: CalledFunction


class OllamaMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    thinking: str | None = None
    images: Strings | None = Field(None, description="In base64.")
    tool_calls: Annotated[list[OllamaCall], Field(fail_fast=True, max_length=1024)] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class OllamaChatBody(OllamaGenerationBody):
    messages: (
        Annotated[list[OllamaMessage], Field(max_length=MAX_MESSAGES, fail_fast=True)] | None
    ) = None
    tools: Tools | None = None

    @property
    def is_empty(self) -> bool:
        return not self.messages

    @property
    def has_files(self) -> bool:
        return any(each.images for each in self.messages or ())

    @property
    def may_need_grammar(self) -> bool:
        return bool(self.tools or self.format)

    def _conversation(self) -> JsonObject:
        messages = list(_with_ids(self.messages or []))
        last = messages[-1]
        is_prefill = last.role == "assistant" and bool(last.content) and not last.tool_calls
        return {
            "messages": messages,
            "tools": self.tools,
            "continue_final_message": is_prefill or None,
        }


class OllamaGenerateBody(OllamaGenerationBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {"context": ([],), "template": ("",)}

    prompt: str | None = None
    suffix: str | None = None
    system: str | None = None
    images: Strings | None = Field(None, description="In base64.")
    raw: bool | None = Field(None, description="Use no chat template.")

    @property
    def is_empty(self) -> bool:
        return not (self.prompt or self.suffix or self.images)

    @property
    def has_files(self) -> bool:
        return bool(self.images)

    def _conversation(self) -> JsonObject:
        opening = [Message(role="system", content=self.system)] if self.system else []
        return {
            "messages": [*opening, Message(role="user", content=_content(self.prompt, self.images))]
        }


def _with_ids(messages: list[OllamaMessage]) -> Iterator[Message]:
    """A result that has no id answers the first open call of its tool."""
    unanswered: dict[str, str] = {}  # From an id to its tool's name.
    for number, each in enumerate(messages):
        calls = [
            PastCall(id=call.id or f"call_{number}_{index}", function=call.function)
            for index, call in enumerate(each.tool_calls or ())
        ]
        if calls:
            unanswered = {call.id: call.function.name for call in calls if call.function}
        answered = None
        if each.role == "tool":
            fitting = (
                id_ for id_, name in unanswered.items() if each.tool_name in (None, "", name)
            )
            if (answered := each.tool_call_id or next(fitting, None)) is None:
                raise InvalidRequestError(
                    "A tool's result follows no call to it; send the assistant's message with its "
                    "tool_calls first.",
                    "messages",
                )
            unanswered.pop(answered, None)
        yield Message(
            role=each.role,
            content=_content(each.content, each.images),
            reasoning_content=each.thinking,
            tool_calls=calls,
            tool_call_id=answered,
        )


def _content(text: str | None, images: list[str] | None) -> str | list[ContentPart]:
    urls = [each if is_data_url(each) else f"data:;base64,{each}" for each in images or ()]
    parts = [ContentPart(type="image_url", image_url=url) for url in urls]
    return [*parts, ContentPart(type="text", text=text or "")] if parts else text or ""

"""How model families write their thinking and their tool calls."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

_MARKER = re.compile(r"</?[^<>=]+>|\[/?[A-Z_]+\]")
_PUNCTUATION = re.compile(rf"{_MARKER.pattern}|```|\S")


@dataclass(frozen=True)
class Thinking:
    opener: str
    closer: str

    @property
    def markers(self) -> list[str]:
        return _MARKER.findall(self.opener + self.closer)


THINKING = [
    Thinking("<think>", "</think>"),
    Thinking("[THINK]", "[/THINK]"),
    Thinking("<|channel>thought", "<channel|>"),  # Gemma 4.
]

NAME = "<name>"
PARAMETER, PARAMETER_END = "<parameter=", "</parameter>"
GEMMA_QUOTE = '<|"|>'


@dataclass(frozen=True, kw_only=True)
class CallForm:
    """A reply's calls are: opener, lead, (head, arguments, tail) parted by separator, and close."""

    sign: str  # A pattern that finds a call to NAME in what a template wrote.
    opener: str
    lead: str = ""
    head: str
    tail: str = ""
    separator: str | None  # None: a reply has one call.
    close: str = ""
    syntax: Literal["json", "xml", "python", "gemma"] = "json"  # Of the arguments.
    # It is read by its head and tail. The others are JSON objects, in any family's punctuation.
    is_literal: bool = False
    bare_head: str = ""  # The start of a head, if a model may leave out the opener before it.
    hand_over: str = ""  # What the model writes after its calls, to ask for their results.
    shows_one_call: bool = False  # Its templates take one call a message.
    id_length: int | None = None  # Its templates take only ids of that many letters and digits.

    @property
    def punctuation(self) -> list[str]:
        """What may stand between a call's arguments and the next call's opener or head."""
        after = self.tail + (self.separator or "").replace(self.opener, "") + self.close
        return _PUNCTUATION.findall(after)

    @property
    def closer(self) -> str:
        """The counterpart of a literal form's opener."""
        return self.punctuation[-1]

    @property
    def markers(self) -> list[str]:
        """Those that a vocabulary may have as special tokens."""
        text = self.opener + self.head.replace(NAME, "") + self.tail + self.close + self.hand_over
        inner = {"xml": [PARAMETER_END], "gemma": [GEMMA_QUOTE]}.get(self.syntax, [])
        return [*_MARKER.findall(text), *inner]

    def write(self, calls: list[tuple[str, Any]]) -> str:
        """Of each call's name and arguments, in JSON or Python. Text is taken as written."""
        written = (
            self.head.replace(NAME, name) + self._write_arguments(given) + self.tail
            for name, given in calls
        )
        return self.opener + self.lead + (self.separator or "").join(written) + self.close

    def _write_arguments(self, given: Any) -> str:
        if self.syntax == "python" and isinstance(given, dict):
            return ", ".join(
                f"{key}={json_text(value) if isinstance(value, str | list | dict) else value}"
                for key, value in given.items()
            )
        return (given or "{}") if isinstance(given, str) else json_text(given)


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


HERMES = CallForm(
    sign=rf'<tool_call>\s*\{{"name": "{NAME}"',
    opener="<tool_call>",
    head=f'\n{{"name": "{NAME}", "arguments": ',
    tail="}\n</tool_call>",
    separator="\n<tool_call>",
)
LLAMA = CallForm(
    sign=rf'\{{"name": "{NAME}", "parameters": \{{"',
    opener="",
    head=f'{{"name": "{NAME}", "parameters": ',
    tail="}",
    separator="; ",
    shows_one_call=True,
)
MISTRAL_LIST = CallForm(
    sign=r"\[TOOL_CALLS\]\s*\[",
    opener="[TOOL_CALLS]",
    lead="[",
    head=f'{{"name": "{NAME}", "arguments": ',
    tail="}",
    separator=", ",
    close="]",
    id_length=9,
)
MISTRAL_TAGS = CallForm(
    sign=rf"\[TOOL_CALLS\]{NAME}\[",
    opener="[TOOL_CALLS]",
    head=f"{NAME}[ARGS]",
    separator="[TOOL_CALLS]",
    id_length=9,
)
# gpt-oss. Every part of its reply is a message, whose header names a channel and any recipient.
HARMONY = CallForm(
    sign=rf"to=functions\.{NAME}",
    opener="<|channel|>",
    head=f"commentary to=functions.{NAME} <|constrain|>json<|message|>",
    separator=None,
    shows_one_call=True,
)
NEMOTRON_LIST = replace(
    MISTRAL_LIST,
    sign=rf'<TOOLCALL>\s*\[\{{"name": "{NAME}"',
    opener="<TOOLCALL>",
    close="]</TOOLCALL>",
    id_length=None,
)
GRANITE_LIST = replace(
    MISTRAL_LIST,
    sign=rf'<\|tool_call\|>\s*\[\{{"name": "{NAME}"',
    opener="<|tool_call|>",
    id_length=None,
)
QWEN_XML = CallForm(
    sign=rf"<tool_call>\s*<function={NAME}>\s*{PARAMETER}",
    opener="<tool_call>",
    head=f"\n<function={NAME}>\n",
    tail="</function>\n</tool_call>",
    separator="\n<tool_call>",
    syntax="xml",
    is_literal=True,
    bare_head="<function=",
)
GEMMA = CallForm(
    sign=rf"<\|tool_call>call:{NAME}\{{",
    opener="<|tool_call>",
    head=f"call:{NAME}{{",
    tail="}<tool_call|>",
    separator="<|tool_call>",
    syntax="gemma",
    is_literal=True,
    hand_over="<|tool_response>",
)
LFM = CallForm(
    sign=rf"<\|tool_call_start\|>\[{NAME}\(",
    opener="<|tool_call_start|>",
    lead="[",
    head=f"{NAME}(",
    tail=")",
    separator=", ",
    close="]<|tool_call_end|>",
    syntax="python",
    is_literal=True,
)


def _deepseek(words: str) -> str:
    """Its markers have full-width bars, and SentencePiece's sign for a space."""
    return "<\uff5c" + words.replace(" ", "\u2581") + "\uff5c>"


_CALL_BEGIN, _CALL_END, _SEP = map(_deepseek, ["tool call begin", "tool call end", "tool sep"])
DEEPSEEK_V3 = CallForm(
    sign=rf"function{_SEP}{NAME}\s*```json",
    opener=_deepseek("tool calls begin"),
    head=f"{_CALL_BEGIN}function{_SEP}{NAME}\n```json\n",
    tail=f"\n```{_CALL_END}",
    separator="\n",
    close=_deepseek("tool calls end"),
    is_literal=True,
)
DEEPSEEK_V3_1 = replace(
    DEEPSEEK_V3,
    sign=f"{_CALL_BEGIN}{NAME}{_SEP}",
    head=f"{_CALL_BEGIN}{NAME}{_SEP}",
    tail=_CALL_END,
    separator="",
)
FORMS = [
    *(HARMONY, MISTRAL_TAGS, MISTRAL_LIST, NEMOTRON_LIST, GRANITE_LIST, QWEN_XML, GEMMA, LFM),
    *(DEEPSEEK_V3, DEEPSEEK_V3_1, HERMES, LLAMA),
]
# Some of their templates leave out past calls, which the server then writes.
UNSHOWN_FORMS = [LFM, DEEPSEEK_V3, GRANITE_LIST, HERMES]

PYTHON_TAG = "<|python_tag|>"  # Llama 3 may put it before its calls.
OPENERS = (HERMES.opener, MISTRAL_LIST.opener, PYTHON_TAG)
CALL_MARKERS = (*OPENERS, "</tool_call>", "[ARGS]", "[CALL_ID]")
RESULT_MARKERS = ("<tool_response>", "</tool_response>")
MESSAGE_ENDS = ("<|end|>", "<|call|>", "<|return|>")
HARMONY_MARKERS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", *MESSAGE_ENDS)

"""How model families write their thinking and their tool calls."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Thinking:
    opener: str
    closer: str


THINKING = [Thinking("<think>", "</think>"), Thinking("[THINK]", "[/THINK]")]

NAME = "<name>"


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
    shows_one_call: bool = False  # Its templates take one call a message.
    id_length: int | None = None  # Its templates take only ids of that many letters and digits.

    def write(self, calls: list[tuple[str, str]]) -> str:
        """Of each call's name and arguments."""
        written = (self.head.replace(NAME, name) + given + self.tail for name, given in calls)
        return self.opener + self.lead + (self.separator or "").join(written) + self.close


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
FORMS = [HARMONY, MISTRAL_TAGS, MISTRAL_LIST, HERMES, LLAMA]

PYTHON_TAG = "<|python_tag|>"  # Llama 3 may put it before its calls.
OPENERS = (HERMES.opener, MISTRAL_LIST.opener, PYTHON_TAG)
CALL_MARKERS = (*OPENERS, "</tool_call>", "[ARGS]", "[CALL_ID]")
RESULT_MARKERS = ("<tool_response>", "</tool_response>")
MESSAGE_ENDS = ("<|end|>", "<|call|>", "<|return|>")
HARMONY_MARKERS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", *MESSAGE_ENDS)

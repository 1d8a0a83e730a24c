"""Other arrangements of a chat, for a template that refuses or drops some of its messages."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile

from npu_engine.text.tokenizer import Message

_OTHER = {"user": "assistant", "assistant": "user"}


def arrangements(
    messages: Sequence[Message], takes_late_instructions: bool
) -> Iterator[list[Message]]:
    """Each has all the text. They come in order of how much they change, the chat itself first."""
    leading = len(list(takewhile(_instructs, messages)))
    moved_up = sorted(messages, key=lambda message: not _instructs(message))
    tried = []
    if takes_late_instructions or not any(map(_instructs, messages[leading:])):
        tried.append(list(messages))
        yield tried[0]
    # Each is an order, and how many of its first messages may stay instructions.
    folds = [(messages, leading), (moved_up, len(messages)), (messages, 0), (moved_up, 0)]
    for adds_turns in (False, True):
        for order, kept in folds:
            joined = _joined(_recast(order, kept))
            if (folded := list(_alternating(joined) if adds_turns else joined)) not in tried:
                tried.append(folded)
                yield folded


def _instructs(message: Message) -> bool:
    return message.get("role") in ("system", "developer")


def _recast(messages: Sequence[Message], kept: int) -> list[Message]:
    """Instructions among the first `kept` messages are the system's, and the others the user's."""
    return [
        {**message, "role": "system" if at < kept else "user"} if _instructs(message) else message
        for at, message in enumerate(messages)
    ]


def _alternating(messages: Iterable[Message]) -> Iterator[Message]:
    """Adds a blank turn where one speaker would speak twice, or the assistant first."""
    due = "user"
    for message in messages:
        if (role := message.get("role")) in _OTHER and not message.get("tool_calls"):
            if role != due:
                yield {"role": due, "content": " "}  # Some templates refuse an empty one.
            due = _OTHER[role]
        yield message


def _joined(messages: list[Message]) -> Iterator[Message]:
    """Neighbours of one role become one message. Calls and results stay as they are."""

    def speaker(message: Message) -> str | None:
        is_text = message.get("role") != "tool" and not message.get("tool_calls")
        return message.get("role") if is_text else None

    for role, group in groupby(messages, speaker):
        run = list(group)
        if role is None or len(run) == 1:
            yield from run
        else:
            yield {**run[0], "content": "\n\n".join(filter(None, map(_text, run)))}


def _text(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        return "\n".join(str(part.get("text", "")) for part in content)
    return str(content)

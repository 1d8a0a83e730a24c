"""A conversation in the terminal, whoever answers."""

import sys
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from importlib import import_module
from typing import Literal

from npu_server.http.logs import printable
from npu_server.settings import StartupError

Message = dict[str, str]
# The reply as it comes. "cut" is last if it ran out of tokens. Closing it stops the model.
Reply = Generator[tuple[Literal["reasoning", "content", "cut"], str], None, None]
Answerer = Callable[[list[Message]], Reply]

_KEYS = "Ctrl-C stops an answer, /clear starts afresh, and Ctrl-D or /exit leaves."


def converse(answer: Answerer, opening: list[Message]) -> None:
    """Each line of input is a message. In a script, the first refusal ends it."""
    is_live = sys.stdin.isatty()
    if is_live:
        with suppress(ImportError):
            import_module("readline")  # This gives `input` its editing keys and history.
        _say(_KEYS)
    messages = opening
    while (line := _read_line(is_live)) not in (None, "/exit"):
        if line == "/clear":
            messages = opening
        elif line:
            asked = [*messages, {"role": "user", "content": line}]
            try:
                messages = [*asked, {"role": "assistant", "content": show(answer(asked), is_live)}]
            except StartupError as error:
                if not is_live:
                    raise
                _say(f"{error} Your message was left out; /clear starts afresh.")


def show(reply: Reply, survives_interrupt: bool = False) -> str:
    """Prints a reply as it comes, and returns its content. Thinking goes to stderr."""
    content, last = "", ""
    try:
        with closing(reply):
            for kind, text in reply:
                if kind == "content":
                    if last == "reasoning":
                        _say("")
                    content += text
                    print(printable(text), end="", flush=True)
                elif kind == "reasoning":
                    _say(text, end="")
                last = kind
    except KeyboardInterrupt:
        if not survives_interrupt:
            raise
    finally:
        if last:
            print(flush=True)
    if last == "cut":
        _say("(The answer was cut at the limit of tokens.)")
    return content


def _read_line(is_live: bool) -> str | None:
    while True:
        try:
            return input("\n> " if is_live and sys.stdout.isatty() else "").strip()
        except EOFError:
            if is_live:
                _say("")
            return None
        except KeyboardInterrupt:  # As in a shell, it drops the line.
            if not is_live:
                raise


def _say(text: str, end: str = "\n") -> None:
    """All that is not the answer."""
    shown = f"\x1b[2m{printable(text)}\x1b[0m" if sys.stderr.isatty() else printable(text)
    print(shown, end=end, file=sys.stderr, flush=True)

"""A chat template from a file, in place of a model's own."""

import os
import re
from pathlib import Path

from jinja2 import TemplateSyntaxError

from npu_engine.errors import InvalidRequestError, LoadError, summarize
from npu_engine.text.tokenizer import Tokenizer

MAX_BYTES = 1 << 20

_QUESTION = "probe_question"
_JSON_OBJECT = re.compile(r'\s*\{\s*"')


def with_template_file(tokenizer: Tokenizer, path: str | os.PathLike[str]) -> Tokenizer:
    try:
        changed = tokenizer.with_template(_read(Path(path).expanduser()))
        _check(changed)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error)
        raise LoadError(f"Cannot use --chat-template {os.fspath(path)}: {cause}.") from error
    return changed


def _read(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError("it is larger than 1 MiB")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    if not text.strip():
        raise ValueError("it is empty")
    if _JSON_OBJECT.match(text):
        raise ValueError("it is JSON, and should hold only the Jinja template")
    return text


def _check(tokenizer: Tokenizer) -> None:
    try:
        text = tokenizer.render_chat([{"role": "user", "content": _QUESTION}])
    except InvalidRequestError as refusal:
        if isinstance(error := refusal.__cause__ or refusal, TemplateSyntaxError):
            raise ValueError(f"line {error.lineno} is not Jinja: {summarize(error)}") from error
        raise ValueError(f"it fails on a user's message: {summarize(error)}") from error
    if _QUESTION not in text:
        raise ValueError("it does not show a user's message")

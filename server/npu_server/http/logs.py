"""One line an event, with the id of the request that it belongs to. Never a prompt or a key."""

import json
import logging
import re
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, TextIO

from npu_server.http.bus_errors import log_bus_errors

# What is known so far of the request being served. Its tasks and threads share the one dict.
request_fields: ContextVar[dict[str, Any]] = ContextVar("request_fields")

# Control characters but tabs and newlines, marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def note(**fields: Any) -> None:
    """Adds to the lines that this request logs from now on."""
    request_fields.get({}).update(fields)


def printable(text: str) -> str:
    """Text from a model, a server or a file name, with nothing left that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def is_text(form: str) -> bool:
    return form == "text" or (form == "auto" and sys.stderr.isatty())


def configure(form: str) -> None:
    handler = _StderrHandler()
    handler.setFormatter(Formatter(is_text(form)))
    logging.basicConfig(handlers=[handler])
    # It prints for itself, and a person need not read each line twice.
    logging.getLogger("huggingface_hub").propagate = not is_text(form)
    logging.captureWarnings(True)
    for name in ("npu_engine", "npu_server"):
        logging.getLogger(name).setLevel(logging.INFO)
    log_bus_errors()


class _StderrHandler(logging.StreamHandler[TextIO]):
    """Follows `sys.stderr`, which a progress display replaces to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


class Formatter(logging.Formatter):
    def __init__(self, as_text: bool) -> None:
        super().__init__()
        self._as_text = as_text

    def format(self, record: logging.LogRecord) -> str:
        time, message = datetime.fromtimestamp(record.created, UTC), record.getMessage()
        fields = request_fields.get({}) | getattr(record, "fields", {})
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if not self._as_text:
            stamp = time.isoformat(timespec="milliseconds")
            head = {"time": stamp, "level": record.levelname, "logger": record.name}
            return json.dumps(head | {"message": message} | fields)
        traceback = fields.pop("traceback", None)
        pairs = (f"{name}={json.dumps(value)}" for name, value in fields.items())
        line = " ".join([f"{time.astimezone():%H:%M:%S}", record.levelname, message, *pairs])
        return printable(f"{line}\n{traceback}" if traceback else line)

"""One line an event, with the id of the request that it belongs to. Never a prompt or a key."""

import json
import logging
import os
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

# What is known so far of the request being served. Its tasks and threads share the one dict.
request_fields: ContextVar[dict[str, Any]] = ContextVar("request_fields")


def note(**fields: Any) -> None:
    """Adds to the lines that this request logs from now on."""
    request_fields.get({}).update(fields)


def configure(form: str) -> None:
    as_text = form == "text" or (form == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_text))
    logging.basicConfig(handlers=[handler])
    if not as_text:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.captureWarnings(True)
    for name in ("npu_engine", "npu_server"):
        logging.getLogger(name).setLevel(logging.INFO)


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
        return f"{line}\n{traceback}" if traceback else line

"""The events that a client sends, and those that it is sent."""

import base64
import json
import uuid
from typing import Any, NamedTuple

from npu_engine import InvalidRequestError, TurnEvent
from npu_server.http.errors import describe
from npu_server.http.json_bodies import parse_body

Event = dict[str, Any]

UPDATE = "session.update"
APPEND, COMMIT, CLEAR = (f"input_audio_buffer.{verb}" for verb in ("append", "commit", "clear"))

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_LONGEST_ID = 512


class ClientEvent(NamedTuple):
    type: object
    event_id: str | None
    fields: dict[str, Any]

    def audio(self) -> bytes:
        try:
            return base64.b64decode(self.fields.pop("audio"), validate=True)
        except (KeyError, TypeError, ValueError):
            raise InvalidRequestError("audio must be a string in base64.", "audio") from None


def read_event(data: bytes, max_depth: int) -> ClientEvent:
    try:
        fields = parse_body(data, max_depth)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise InvalidRequestError("An event must be a JSON object, with any audio in base64.")
    event_id = fields.get("event_id")
    if not (event_id is None or (isinstance(event_id, str) and len(event_id) <= _LONGEST_ID)):
        message = f"event_id must be a string of up to {_LONGEST_ID} characters."
        raise InvalidRequestError(message, "event_id")
    return ClientEvent(fields.get("type"), event_id, fields)


def render(event: Event) -> str:
    """As ASCII, since it may quote text that is not valid Unicode."""
    return json.dumps({"event_id": f"event_{uuid.uuid4().hex}", **event})


def error_event(error: Exception, client_event_id: str | None = None) -> Event:
    return {"type": "error", "error": {**describe(error)[1], "event_id": client_event_id}}


class Items:
    """A session's turns, as the items of its conversation."""

    def __init__(self) -> None:
        self._prefix = f"item_{uuid.uuid4().hex[:16]}"
        self._last_committed: str | None = None

    def events(self, news: TurnEvent) -> list[Event]:
        about, milliseconds = {"item_id": self._id(news.turn)}, round(1000 * news.seconds)
        match news.kind:
            case "started":
                kind = "input_audio_buffer.speech_started"
                return [{"type": kind, **about, "audio_start_ms": milliseconds}]
            case "stopped":
                kind = "input_audio_buffer.speech_stopped"
                return [{"type": kind, **about, "audio_end_ms": milliseconds}]
            case "committed":
                return self._committed(about["item_id"])
            case "text":
                return [self._of_transcription("delta", news.turn, delta=news.text)]
        usage = {"type": "duration", "seconds": news.seconds}
        return [self._of_transcription("completed", news.turn, transcript=news.text, usage=usage)]

    def failed(self, turn: int, error: Exception) -> Event:
        return self._of_transcription("failed", turn, error=describe(error)[1])

    def _committed(self, item_id: str) -> list[Event]:
        order, self._last_committed = {"previous_item_id": self._last_committed}, item_id
        item = {
            "id": item_id,
            "object": "realtime.item",
            "type": "message",
            "role": "user",
            "status": "completed",
            "content": [{"type": "input_audio", "transcript": None}],
        }
        return [
            {"type": "input_audio_buffer.committed", "item_id": item_id, **order},
            {"type": "conversation.item.added", "item": item, **order},
            {"type": "conversation.item.done", "item": item, **order},
        ]

    def _of_transcription(self, verb: str, turn: int, **fields: Any) -> Event:
        about = {"item_id": self._id(turn), "content_index": 0}
        return {"type": f"{_TRANSCRIPTION}.{verb}", **about, **fields}

    def _id(self, turn: int) -> str:
        return f"{self._prefix}_{turn}"

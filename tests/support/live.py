"""A live session, through the openai SDK's realtime client."""

import base64
import json
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.support.sound import bare

COMPLETED = "conversation.item.input_audio_transcription.completed"
DELTA = "conversation.item.input_audio_transcription.delta"


class Live:
    def __init__(self, connection):
        self.connection, self.buffer, self.events = connection, connection.input_audio_buffer, []

    def update(self, **audio_input):
        session = {"type": "transcription", "audio": {"input": audio_input}}
        self.connection.session.update(session=session)
        return self.until("session.updated", "error")

    def say(self, samples, encoding="pcm", piece=4801):
        data = bare(samples, encoding)
        for first in range(0, len(data), piece):
            self.buffer.append(audio=base64.b64encode(data[first : first + piece]).decode())

    def until(self, *kinds):
        while True:
            self.events.append(event := self.connection.recv())
            if event.type in kinds:
                return event
            assert not event.type.endswith(("error", "failed")), event

    def seen(self, kind):
        return [event for event in self.events if event.type.endswith(kind)]


@contextmanager
def live_session(server, model="whisper-1", **audio_input):
    with server.sdk.realtime.connect(model=model) as connection:
        live = Live(connection)
        live.created = live.until("session.created")
        if audio_input:
            assert live.update(**audio_input).type == "session.updated", live.events[-1]
        live.events.clear()
        yield live


@contextmanager
def bare_session(server, query="", **options):
    """With no SDK, which would refuse to send what is wrong."""
    url = f"{server.url.replace('http', 'ws')}/v1/realtime{query}"
    with connect(url, proxy=None, **options) as socket:
        assert json.loads(socket.recv())["type"] == "session.created"
        yield socket

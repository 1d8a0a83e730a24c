"""/v1/audio/transcriptions and /v1/audio/translations"""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, File, Response
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from npu_engine import InvalidRequestError, Segment, Transcript, TranscriptionParams
from npu_server import subtitles
from npu_server.bridge import Bridge, BridgeWithRoom
from npu_server.schemas.audio import AUDIO_REPLIES, AudioForm, TimedSegment, TranscriptionReply
from npu_server.sending import Attended, event, send_events

router = APIRouter(prefix="/v1/audio", responses=AUDIO_REPLIES)

Upload = Annotated[AudioForm, File()]


@router.post("/transcriptions", response_model=TranscriptionReply)
async def create_transcription(form: Upload, bridge: BridgeWithRoom) -> Response:
    """A recording's text, in its own language."""
    return AudioReply(bridge, form, translate=False)


@router.post("/translations", response_model=TranscriptionReply)
async def create_translation(form: Upload, bridge: BridgeWithRoom) -> Response:
    """A recording's text, in English."""
    return AudioReply(bridge, form, translate=True)


class AudioReply(Attended):
    def __init__(self, bridge: Bridge, form: AudioForm, translate: bool) -> None:
        super().__init__()
        _check_options(form)
        self._form, terms = form, form.terms(bridge.limits)
        self._params = TranscriptionParams(
            language=form.language,
            multilingual=form.multilingual,
            prompt=form.prompt or "",
            hotwords=", ".join(filter(str.strip, form.hotwords)),
            temperature=form.temperature or 0,
            translate=translate,
            word_times="word" in form.timestamp_granularities,
            max_seconds=bridge.limits.max_audio_seconds,
            priority=terms.priority,
        )
        model = bridge.engine.speech_model(form.model).name
        self._transcription = bridge.engine.transcription(form.file.file, self._params, model=model)
        self._segments = bridge.transcriber.follow(self._transcription, model, terms)

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._segments) as segments:
            first = await anext(segments, None)  # A bad file fails here, before the first byte.
            if self._form.stream:
                return await send_events(self._events(first), send)
            async for _ in segments:
                pass
        response = await run_in_threadpool(self._whole, self._transcription.transcript)
        return await response(scope, receive, send)

    async def _events(self, segment: Segment | None) -> AsyncGenerator[bytes, None]:
        # Spaces go out only once text follows them, so that the deltas join to the stripped text.
        sent, spaces = False, ""
        while segment:
            text = spaces + segment.text if sent else segment.text.lstrip()
            delta = text.rstrip()
            yield event(to_json({"type": "transcript.text.delta", "delta": delta}))
            sent, spaces, segment = True, text[len(delta) :], await anext(self._segments, None)
        text = self._transcription.transcript.text
        yield event(to_json({"type": "transcript.text.done", "text": text}))

    def _whole(self, transcript: Transcript) -> Response:
        match self._form.response_format:
            case "text":
                return Response(transcript.text + "\n", media_type="text/plain")
            case "srt":
                return Response(subtitles.srt(transcript.segments), media_type="text/plain")
            case "vtt":
                return Response(subtitles.vtt(transcript.segments), media_type="text/vtt")
        usage = {"type": "duration", "seconds": math.ceil(transcript.duration)}
        reply: dict[str, Any] = {"text": transcript.text, "usage": usage}
        if self._form.response_format == "verbose_json":
            reply |= {
                "task": "translate" if self._params.translate else "transcribe",
                "language": "english" if self._params.translate else transcript.language,
                "duration": transcript.duration,
                "segments": [
                    _timed(index, segment, self._params.multilingual)
                    for index, segment in enumerate(transcript.segments)
                ],
            }
            if self._params.word_times:
                reply["words"] = [word for each in transcript.segments for word in each.words]
        return Response(to_json(reply), media_type="application/json")


def _check_options(form: AudioForm) -> None:
    if form.stream and form.response_format not in ("json", "text"):
        message = "A stream carries only text, so its response_format must be json or text."
        raise InvalidRequestError(message, "response_format")
    if "word" in form.timestamp_granularities and form.response_format != "verbose_json":
        message = "Word times need the response_format verbose_json."
        raise InvalidRequestError(message, "timestamp_granularities")


def _timed(index: int, segment: Segment, with_language: bool) -> TimedSegment:
    timed: TimedSegment = {
        "id": index,
        "seek": round(segment.window_start * 100),  # In the spectrogram's frames.
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": segment.tokens,
        "temperature": segment.temperature,
        "avg_logprob": segment.avg_logprob,
        "compression_ratio": segment.compression_ratio,
        "no_speech_prob": segment.no_speech_prob,
    }
    if with_language:
        timed["language"] = segment.language
    return timed

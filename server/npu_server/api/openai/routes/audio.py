"""/v1/audio/transcriptions and /v1/audio/translations"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator
from typing import Annotated, Any

from fastapi import APIRouter, File, Response
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from npu_engine import Completion, InvalidRequestError, Segment, Transcript, TranscriptionParams
from npu_server.api.bridge import Bridge, BridgeDependency, Parts
from npu_server.api.openai import subtitles
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.schemas.audio import (
    AUDIO_REPLIES,
    AudioForm,
    TimedSegment,
    TranscriptionReply,
)
from npu_server.http.admission import current_claim
from npu_server.http.dialects import event
from npu_server.http.sending import CancellableResponse, send_events

router = APIRouter(prefix="/v1/audio", responses=AUDIO_REPLIES)

Upload = Annotated[AudioForm, File()]


@router.post("/transcriptions", response_model=TranscriptionReply)
@with_model("transcribe")
def create_transcription(form: Upload, bridge: BridgeDependency) -> Response:
    """A recording's text, in its own language."""
    if form.to_language:
        message = "A transcription keeps the spoken language; use /v1/audio/translations."
        raise InvalidRequestError(message, "to_language")
    return AudioReply(bridge, form, translate=False)


@router.post("/translations", response_model=TranscriptionReply)
@with_model("transcribe")
def create_translation(form: Upload, bridge: BridgeDependency) -> Response:
    """A recording's text, in English."""
    return AudioReply(bridge, form, translate=True)


class AudioReply(CancellableResponse):
    def __init__(self, bridge: Bridge, form: AudioForm, translate: bool) -> None:
        super().__init__()
        _check_options(form)
        self._bridge, self._form, self._queueing = bridge, form, form.queueing(bridge.limits)
        self._params = TranscriptionParams(
            language=form.language,
            multilingual=form.multilingual,
            prompt=form.prompt or "",
            hotwords=", ".join(filter(str.strip, form.hotwords)),
            temperature=form.temperature or 0,
            beam_size=form.beam_size,
            translate=translate,
            word_times="word" in form.timestamp_granularities,
            max_seconds=bridge.limits.max_audio_seconds,
        )
        self._job = bridge.engine.transcription(form.file.file, self._params, model=form.model)

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._bridge.running([self._job], self._queueing) as parts:
                _, first = await anext(parts)  # A bad file fails here, before the first byte.
                if self._form.stream:
                    return await send_events(self._events(first, parts), send)
                async for _ in parts:
                    pass
        finally:
            await asyncio.to_thread(self._job.wait_until_stopped)  # It may still read the upload.
        response = await current_claim.get().run(lambda: self._whole(self._finish()))
        return await response(scope, receive, send)

    def _finish(self) -> Transcript:
        transcript, seconds = self._job.result(), time.monotonic() - self._queueing.arrival
        self._bridge.metrics.record_audio(self._job.model, seconds, transcript.duration)
        return transcript

    async def _events(self, part: Completion, parts: Parts) -> AsyncGenerator[bytes, None]:
        # Spaces go out only once text follows them, so that the deltas join to the stripped text.
        index, spaces = 0, ""
        is_verbose = self._form.response_format == "verbose_json"
        while not part.is_last:
            text = spaces + part.text if index else part.text.lstrip()
            delta: dict[str, Any] = {"type": "transcript.text.delta", "delta": text.rstrip()}
            if is_verbose:
                segment = self._job.segments[index]
                delta["segment"] = _timed(index, segment, self._params.multilingual)
                if self._params.word_times:
                    delta["words"] = segment.words
            yield event(delta)
            index, spaces, (_, part) = index + 1, text[len(text.rstrip()) :], await anext(parts)
        transcript = self._finish()
        about = self._about(transcript) if is_verbose else {}
        yield event({"type": "transcript.text.done", "text": transcript.text, **about})

    def _about(self, transcript: Transcript) -> dict[str, Any]:
        return {
            "task": "translate" if self._params.translate else "transcribe",
            "language": "english" if self._params.translate else transcript.language,
            "duration": transcript.duration,
        }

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
                **self._about(transcript),
                "segments": [
                    _timed(index, segment, self._params.multilingual)
                    for index, segment in enumerate(transcript.segments)
                ],
            }
            if self._params.word_times:
                reply["words"] = [word for each in transcript.segments for word in each.words]
        return Response(to_json(reply), media_type="application/json")


def _check_options(form: AudioForm) -> None:
    if form.stream and form.response_format in ("srt", "vtt"):
        message = "A stream's response_format must be json, text or verbose_json."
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

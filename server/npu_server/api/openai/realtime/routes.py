"""/v1/realtime"""

from fastapi import APIRouter, HTTPException, WebSocket

from npu_server.api.openai.realtime.session import Session
from npu_server.http.websockets import WEBSOCKET_PATH

router = APIRouter()


@router.websocket(WEBSOCKET_PATH)
async def transcribe_live(websocket: WebSocket, model: str | None = None) -> None:
    await Session(websocket, websocket.app.state.sessions).run(model)


@router.get(WEBSOCKET_PATH, status_code=426, response_description="It was not a WebSocket.")
async def open_realtime_session() -> None:
    """A WebSocket for live transcription, which speaks the events of OpenAI's Realtime API."""
    cause = "This path takes a WebSocket. A proxy must pass on the Upgrade and Connection headers."
    raise HTTPException(426, cause, {"upgrade": "websocket"})

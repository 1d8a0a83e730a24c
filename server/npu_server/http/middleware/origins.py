"""Refuses other sites' forms and WebSockets, which browsers send without asking CORS first."""

from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from npu_server.http.dialects import OLLAMA, dialect_of


class RefuseForeignPages:
    def __init__(self, app: ASGIApp, allowed: Collection[str]) -> None:
        self._app, self._allowed = app, set(allowed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket" or scope.get("method") == "POST":
            headers = Headers(scope=scope)
            is_foreign = (
                _is_foreign_socket(headers)
                if scope["type"] == "websocket"
                else _is_foreign_form(scope["path"], headers)
            )
            if is_foreign and not self._allowed & {"*", headers.get("origin")}:
                raise HTTPException(403, "This page's origin is not in --allowed-origins.")
        await self._app(scope, receive, send)


def _is_foreign_form(path: str, headers: Headers) -> bool:
    kind, site = headers.get("content-type", "").lower(), headers.get("sec-fetch-site")
    if dialect_of(path) is not OLLAMA:
        return kind.startswith("multipart/") and site in ("cross-site", "same-site")
    is_form = (
        kind.partition(";")[0].strip() != "application/json"
    )  # Ollama takes any type for JSON.
    # Over plain HTTP to another machine, browsers send only the origin.
    return is_form and site != "same-origin" and (site is not None or "origin" in headers)


def _is_foreign_socket(headers: Headers) -> bool:
    """Browsers always name the page's origin, and a page can set neither of the hosts."""
    if (origin := headers.get("origin")) is None:
        return False
    return origin.partition("://")[2] not in (headers.get("host"), headers.get("x-forwarded-host"))

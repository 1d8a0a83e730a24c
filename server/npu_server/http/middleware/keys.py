"""Checks the API key before routing, so that no route can be forgotten."""

import hashlib
import hmac
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

CLIENT = "npuserve.client"  # In a request's scope: which of the keys it gave, by its index.
_KEY_SUBPROTOCOL = "openai-insecure-api-key."


class RequireKey:
    def __init__(self, app: ASGIApp, keys: Iterable[str], open_paths: Collection[str]) -> None:
        self._app, self._open_paths = app, open_paths
        self._digests = list(map(_digest, keys))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and scope["path"] not in self._open_paths:
            headers = Headers(scope=scope)
            scheme, _, token = headers.get("authorization", "").partition(" ")
            keys: tuple[str, ...] = (
                token if scheme.lower() == "bearer" else "",
                headers.get("x-api-key", ""),
            )
            keys += _offered_as_subprotocol(scope)
            given = [_digest(key.strip()) for key in keys]
            matches = [
                sum(hmac.compare_digest(g, each) for g in given) > 0 for each in self._digests
            ]
            if not any(matches):
                refusal = (
                    "The API key is missing or wrong; send it as `Authorization: Bearer KEY`, or "
                    "as `x-api-key: KEY`."
                )
                raise HTTPException(401, refusal, {"www-authenticate": "Bearer"})
            scope[CLIENT] = matches.index(True)
        await self._app(scope, receive, send)


def _offered_as_subprotocol(scope: Scope) -> tuple[str, ...]:
    """A browser's WebSocket can send no header. The key may be escaped, as in a URL."""
    for name in scope.get("subprotocols", ()):
        if name.startswith(_KEY_SUBPROTOCOL):
            return (key := name.removeprefix(_KEY_SUBPROTOCOL)), unquote(key)
    return ()


def _digest(key: str) -> bytes:
    """Of one length, so that a comparison's time does not tell the key's."""
    return hashlib.sha256(key.encode()).digest()

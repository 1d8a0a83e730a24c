"""Keeps other sites' pages from posting forms, which browsers send without asking CORS first."""

from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from npu_server.http.dialects import OLLAMA, dialect_of


class RefuseForeignForms:
    def __init__(self, app: ASGIApp, allowed: Collection[str]) -> None:
        self._app, self._allowed = app, set(allowed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            headers = Headers(scope=scope)
            kind, site = headers.get("content-type", "").lower(), headers.get("sec-fetch-site")
            if dialect_of(scope["path"]) is OLLAMA:  # Its routes take any type for JSON.
                is_form = kind.partition(";")[0].strip() != "application/json"
                # Over plain HTTP to another machine, browsers send only the origin.
                is_foreign = site != "same-origin" and (site is not None or "origin" in headers)
            else:
                is_form, is_foreign = (
                    kind.startswith("multipart/"),
                    site in ("cross-site", "same-site"),
                )
            if is_foreign and is_form and not self._allowed & {"*", headers.get("origin")}:
                raise HTTPException(403, "This page's origin is not in --allowed-origins.")
        await self._app(scope, receive, send)

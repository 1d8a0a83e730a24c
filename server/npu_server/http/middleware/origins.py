"""Keeps other sites' pages from posting forms, which browsers send without asking CORS first."""

from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send


class RefuseForeignForms:
    def __init__(self, app: ASGIApp, allowed: Collection[str]) -> None:
        self._app, self._allowed = app, set(allowed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            headers = Headers(scope=scope)
            is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            is_form = headers.get("content-type", "").lower().startswith("multipart/")
            if is_foreign and is_form and not self._allowed & {"*", headers.get("origin")}:
                raise HTTPException(403, "This page's origin is not in --allowed-origins.")
        await self._app(scope, receive, send)

"""The web console's static files."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import APIRouter, Response

FOLDER = Path(__file__).parent
# Browsers refuse a module of the wrong type, and `mimetypes` depends on the host's tables.
MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
POLICY = (
    "default-src 'self'",
    "media-src blob:",  # The player reads the chosen recording from memory.
    "img-src 'self' data:",  # Attached images.
    "object-src 'none'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # Makes assigning a string to innerHTML throw.
)
HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "; ".join(POLICY),
    "X-Content-Type-Options": "nosniff",
}

# The page's links are relative to `/`, so that is its only address.
FILES = {
    "/" if file.name == "index.html" else f"/console/{file.relative_to(FOLDER)}": file
    for file in sorted(FOLDER.rglob("*"))
    if file.suffix in MEDIA_TYPES
}
PATHS: frozenset[str] = frozenset(FILES)


def _endpoint(file: Path) -> Callable[[], Awaitable[Response]]:
    content = file.read_bytes()

    async def console_file() -> Response:
        return Response(content, media_type=MEDIA_TYPES[file.suffix], headers=HEADERS)

    return console_file


# One route for each file, so no part of a URL ever reaches the file system.
router = APIRouter(include_in_schema=False)
for path, file in FILES.items():
    router.add_api_route(path, _endpoint(file), methods=["GET", "HEAD"])

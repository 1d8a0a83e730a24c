"""The files that a request's URLs stand for."""

import asyncio
import base64
import binascii
import io
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import httpx
from PIL.Image import Image

from npu_engine import InvalidRequestError, read_image
from npu_server.http.admission import current_claim
from npu_server.settings import Limits

_FETCH_SECONDS = 10  # For all of a request's files.
_USUAL_PORTS = {"http": 80, "https": 443}
_DATA_URL = re.compile(r"data:[^\s,]{0,200},", re.IGNORECASE)
_ANY_URL = re.compile(rf"{_DATA_URL.pattern}|https?://\S+$", re.IGNORECASE)
_BYTES_PER_PIXEL = 16  # Pillow keeps four, and turning and scaling make copies.


class Media:
    """For one request's field `param`. It blocks, so it belongs off the event loop."""

    def __init__(self, limits: Limits, param: str) -> None:
        self._limits, self._param = limits, param
        self._most_bytes = int(limits.max_image_megabytes * 1e6)
        self._claim, self._pixels = current_claim.get(), 0

    @contextmanager
    def reading(self, files: int) -> Iterator[None]:
        """Around the reading of that many files, and their shrinking to a model's input."""
        if files > (most := self._limits.max_images):
            raise self._refusal(f"A request takes at most {most} files, not {files}")
        self._deadline = time.monotonic() + _FETCH_SECONDS
        try:
            yield
        finally:
            self._claim.hold("pixels", 0)

    @contextmanager
    def images_among(self, inputs: Sequence[Any]) -> Iterator[list[Any]]:
        """The inputs, with each data: URL read as an image."""
        is_image = [isinstance(each, str) and is_data_url(each) for each in inputs]
        with self.reading(sum(is_image)):
            yield [self.image(x) if read else x for x, read in zip(inputs, is_image, strict=True)]

    def image(self, given: str | bytes, *, opacity: bool = False) -> Image:
        each = self._limits.max_image_pixels
        most = min(each, 2 * each - self._pixels)
        return read_image(self.file(given), most, self._param, admit=self._admit, opacity=opacity)

    def _admit(self, pixels: int) -> None:
        self._pixels += pixels
        self._claim.hold("pixels", _BYTES_PER_PIXEL * self._pixels)

    def file(self, given: str | bytes) -> bytes:
        """From a URL, or an upload's bytes."""
        read = self._decode if isinstance(given, str) and is_data_url(given) else self._fetch
        data = read(given) if isinstance(given, str) else given
        if len(data) > self._most_bytes:
            raise self._refusal(f"A file is larger than {self._limits.max_image_megabytes:g} MB")
        return data

    def _decode(self, url: str) -> bytes:
        head, _, text = url.partition(",")
        if not head.lower().endswith(";base64"):
            raise self._refusal("A data: URL must be base64, as in data:image/png;base64,...")
        try:  # Tools wrap lines, escape the symbols, and drop the padding.
            return base64.b64decode(unquote(text) + "==", altchars=b"-_")
        except (binascii.Error, ValueError) as error:
            raise self._refusal("A data: URL is not valid base64") from error

    def _fetch(self, text: str) -> bytes:
        try:
            url = httpx.URL(text)
            if not self._is_allowed(url):
                raise self._refusal(
                    "Send the file as a data: URL; the server fetches only from the hosts in "
                    "--allowed-media-domains"
                )
            # httpx's own timeouts start afresh with each byte.
            seconds = self._deadline - time.monotonic()
            return asyncio.run(asyncio.wait_for(self._download(url), seconds))
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, TimeoutError) as error:
            raise self._refusal(f"A file could not be fetched ({type(error).__name__})") from error

    def _is_allowed(self, url: httpx.URL) -> bool:
        if url.scheme not in _USUAL_PORTS:
            return False
        place = url.netloc.decode()  # It leaves out a usual port.
        spellings = {place, place if url.port else f"{place}:{_USUAL_PORTS[url.scheme]}"}
        return any(each.lower() in spellings for each in self._limits.allowed_media_domains)

    async def _download(self, url: httpx.URL) -> bytes:
        # Raw, since a compressed reply could unpack to any size.
        client = httpx.AsyncClient(headers={"accept-encoding": "identity"}, timeout=None)
        data = bytearray()
        async with client, client.stream("GET", url) as reply:
            if (status := reply.status_code) != 200:
                raise self._refusal(f"{url.host} answered {status}, and no redirect is followed")
            async for chunk in reply.aiter_raw():
                data += chunk
                if len(data) > self._most_bytes:
                    break
        return bytes(data)

    def _refusal(self, cause: str) -> InvalidRequestError:
        return InvalidRequestError(f"{cause}.", self._param)


def as_base64(image: Image, form: str, **options: int) -> str:
    image.save(file := io.BytesIO(), form, **options)
    return base64.b64encode(file.getbuffer()).decode()


def is_data_url(text: str) -> bool:
    return _DATA_URL.match(text) is not None


def names_files(given: str | Sequence[object]) -> bool:
    """Whether an `input` may hold files, to a model that takes those."""
    inputs = [given] if isinstance(given, str) else given
    return any(isinstance(each, str) and _ANY_URL.match(each) for each in inputs)

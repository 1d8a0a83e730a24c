"""The files that a request's URLs stand for."""

import base64
import binascii
import time
from urllib.parse import unquote

import httpx
from PIL.Image import Image

from npu_engine import InvalidRequestError, read_image
from npu_server.settings import Limits

_FETCH_SECONDS = 10  # For all of a request's files.


class Media:
    """For one request's field `param`. It blocks, so it belongs off the event loop."""

    def __init__(self, limits: Limits, param: str) -> None:
        self._limits, self._param = limits, param
        self._most_bytes = int(limits.max_image_megabytes * 1e6)
        self._deadline = time.monotonic() + _FETCH_SECONDS

    def check_count(self, files: int) -> None:
        if files > self._limits.max_images:
            raise self._refusal(
                f"A request takes at most {self._limits.max_images} files, not {files}"
            )

    def image(self, url: str) -> Image:
        return read_image(self.file(url), self._limits.max_image_pixels, self._param)

    def file(self, url: str) -> bytes:
        data = self._decode(url) if is_data_url(url) else self._fetch(url)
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
            hosts = map(str.lower, self._limits.allowed_media_domains)
            if url.scheme not in ("http", "https") or url.netloc.decode() not in hosts:
                raise self._refusal(
                    "Send the file as a data: URL; the server fetches only from the hosts in "
                    "--allowed-media-domains"
                )
            # Raw, since a compressed reply could unpack to any size.
            headers, data = {"accept-encoding": "identity"}, bytearray()
            with httpx.stream("GET", url, headers=headers, timeout=_FETCH_SECONDS) as reply:
                if reply.status_code != 200:
                    raise self._refusal(
                        f"{url.host} answered {reply.status_code}, and no redirect is followed"
                    )
                for chunk in reply.iter_raw():
                    data += chunk
                    if len(data) > self._most_bytes:
                        break
                    if time.monotonic() > self._deadline:
                        raise httpx.ReadTimeout("too slow")
            return bytes(data)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise self._refusal(f"A file could not be fetched ({type(error).__name__})") from error

    def _refusal(self, cause: str) -> InvalidRequestError:
        return InvalidRequestError(f"{cause}.", self._param)


def is_data_url(text: str) -> bool:
    return text[:5].lower() == "data:"

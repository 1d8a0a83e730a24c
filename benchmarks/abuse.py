"""What one client may send to stall the others, and a bystander who measures the effect.

python benchmarks/abuse.py

That sends each abuse to a server that has nothing else to do. soak.py sends them to a full one.
"""

import base64
import io
import json
import resource
import socket
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle, pairwise

import httpx
from harness import NPUSERVE, running
from PIL import Image

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
TEXT, VISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"
_PAUSE_SECONDS, _HOLD_SECONDS = 1, 8


class Abuser:
    def __init__(self, url: str, key: str) -> None:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._address = httpx.URL(url).host, httpx.URL(url).port
        self._headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        self._http = httpx.Client(base_url=url, headers=self._headers, timeout=600)

    def run(self, seconds: float) -> Counter[tuple[str, str]]:
        """Each abuse in turn. A status that it should not have got has a mark."""
        outcomes, end = Counter[tuple[str, str]](), time.monotonic() + seconds
        for name, (send, expected) in cycle(self.abuses().items()):
            if time.monotonic() > end:
                break
            status = send()
            outcomes[name, status if status in (expected, "429") else f"UNEXPECTED {status}"] += 1
            time.sleep(_PAUSE_SECONDS)
        return outcomes

    def abuses(self) -> dict[str, tuple[Callable[[], str], str]]:
        def post(path: str, **fields: object) -> Callable[[], str]:
            return partial(self._post, path, _compact(fields))

        def leave(clients: int, path: str, **fields: object) -> Callable[[], str]:
            return partial(self._leave, clients, self._request(path, _compact(fields)))

        def saying(content: object) -> list[object]:
            return [{"role": "user", "content": content}]

        Image.new("RGB", (64, 64), "teal").save(png := io.BytesIO(), "PNG")
        url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
        image = saying([{"type": "image_url", "image_url": {"url": url}}])
        parts = saying([{"type": "text", "text": ""}] * 600_000)
        short = {"prompt": "a", "max_tokens": 8}
        bias = dict.fromkeys(range(1_200_000), 1)
        return {
            "60 images": (leave(60, CHAT, model=VISION, messages=image), "left"),
            "3 MB of junk": (post(COMPLETIONS, **short, junk=[{}] * 1_000_000), "200"),
            "600,000 parts": (post(CHAT, messages=parts), "413"),
            "5M lists": (post(COMPLETIONS, **short, junk=[[]] * 5_000_000), "413"),
            "7M ids": (post("/detokenize", tokens=[5] * 7_000_000), "413"),
            "1M ids": (post("/detokenize", tokens=[5] * 1_000_000), "200"),
            "7M prompt": (post(COMPLETIONS, prompt=[5] * 7_000_000), "413"),
            "1M prompt": (post(COMPLETIONS, prompt=[5] * 1_000_000), "400"),
            "1.2M biases": (post(COMPLETIONS, **short, logit_bias=bias), "413"),
            "600,000 emoji": (post(COMPLETIONS, prompt="😀" * 600_000), "400"),
            "80 MB header": (self._long_header, "431"),
            "1,100 silent": (partial(self._leave, 1100, b""), "left"),
            "1,024 choices": (leave(1, COMPLETIONS, prompt=["a"] * 8, n=128), "left"),
        }

    def _post(self, path: str, body: bytes) -> str:
        return str(self._http.post(path, content=body).status_code)

    def _request(self, path: str, body: bytes) -> bytes:
        headers = self._headers | {"host": "server", "content-length": len(body)}
        lines = [f"POST {path} HTTP/1.1", *(f"{name}: {text}" for name, text in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode() + body

    def _leave(self, clients: int, request: bytes) -> str:
        with ExitStack() as connections:
            for _ in range(clients):
                connections.enter_context(socket.create_connection(self._address)).sendall(request)
            time.sleep(_HOLD_SECONDS)
        return "left"

    def _long_header(self) -> str:
        with socket.create_connection(self._address) as connection:
            with suppress(ConnectionError):
                connection.sendall(b"GET /health HTTP/1.1\r\nx: " + b"a" * 80_000_000)
            return connection.recv(12).decode()[9:]


def stream_gaps(url: str, key: str, seconds: float) -> list[float]:
    """Between the tokens of one answer after another. With logprobs, each token is an event."""
    body = {"prompt": "Once", "max_tokens": 100, "ignore_eos": True, "stream": True, "logprobs": 0}
    gaps, end = [], time.monotonic() + seconds
    with httpx.Client(
        base_url=url, headers={"authorization": f"Bearer {key}"}, timeout=600
    ) as http:
        while time.monotonic() < end:
            with http.stream("POST", COMPLETIONS, json=body) as reply:
                times = [time.monotonic() for line in reply.raise_for_status().iter_lines() if line]
            gaps += [later - earlier for earlier, later in pairwise(times)]
    return gaps


def health_seconds(url: str, seconds: float) -> list[float]:
    """On a new connection each time, as a probe makes."""
    waits, end = [], time.monotonic() + seconds
    with httpx.Client(limits=httpx.Limits(max_keepalive_connections=0), timeout=600) as http:
        while (start := time.monotonic()) < end:
            http.get(f"{url}/health").raise_for_status()
            waits.append(time.monotonic() - start)
            time.sleep(0.1)
    return waits


def _compact(fields: dict[str, object]) -> bytes:
    return json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()


def main() -> None:
    command = f"{NPUSERVE} serve {TEXT} {VISION} --api-key abuser --api-key bystander"
    with running(command) as server, ProcessPoolExecutor(2) as pool:
        url, seconds = server.url, _HOLD_SECONDS + 2 * _PAUSE_SECONDS
        for name, (send, _) in ({"nothing": (str, "")} | Abuser(url, "abuser").abuses()).items():
            gaps = pool.submit(stream_gaps, url, "bystander", seconds)
            waits = pool.submit(health_seconds, url, seconds)
            time.sleep(_PAUSE_SECONDS)
            status, gap, wait = send(), 1000 * max(gaps.result()), 1000 * max(waits.result())
            print(f"{name:14} {status:4} longest gap {gap:.0f} ms, /health {wait:.0f}", flush=True)


if __name__ == "__main__":
    main()

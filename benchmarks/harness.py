"""Starts servers on loopback, and loads them with `npuserve bench`."""

import json
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import median

import httpx

NPUSERVE = shlex.join([sys.executable, "-m", "npu_server"])
MODEL_NAME = "model"


def npuserve(model: str, flags: str = "") -> str:
    return f"{NPUSERVE} serve {shlex.quote(model)} --served-model-name {MODEL_NAME} {flags}"


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    seconds_to_ready: float

    def bench(
        self, workload: str, *flags: str, models: Sequence[str] = (MODEL_NAME,)
    ) -> dict[str, float]:
        command = [*shlex.split(NPUSERVE), "bench", self.url, *models, "--json"]
        return json.loads(subprocess.check_output([*command, "--workload", workload, *flags]))


@contextmanager
def running(command: str) -> Iterator[Server]:
    """The command must take `--port`, and answer /health once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, start = f"http://127.0.0.1:{port}", time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*shlex.split(command), "--port", str(port)], **quiet) as process:
        try:
            with httpx.Client(timeout=900) as client:
                while not _is_ready(client, url):
                    if process.poll() is not None:
                        raise SystemExit(f"The server exited: {command}")
                    time.sleep(0.05)
            yield Server(url, process.pid, time.perf_counter() - start)
        finally:
            process.terminate()


def report(
    name: str,
    changed: Callable[[], float],
    plain: Callable[[], float],
    repeats: int,
    unit: str = "tokens/s",
) -> None:
    """The two take turns, since the machine's speed drifts."""
    ours, base = map(median, zip(*((changed(), plain()) for _ in range(repeats)), strict=True))
    print(f"{name}: {ours:.1f} against {base:.1f} {unit}, {ours / base:.2f}x", flush=True)


def rate(amount: float, work: Callable[[], object]) -> Callable[[], float]:
    """Warms `work` up, and gives a function that times it."""
    work()

    def measure() -> float:
        time.sleep(0.3)  # The other side's threads may still be spinning.
        start = time.perf_counter()
        work()
        return amount / (time.perf_counter() - start)

    return measure


def _is_ready(client: httpx.Client, url: str) -> bool:
    with suppress(httpx.TransportError):
        return client.get(f"{url}/health").is_success
    return False

"""What loading a model does to another's stream, and what unloading it gives back.

    python benchmarks/loading.py HuggingFaceTB/SmolLM2-135M-Instruct openai/whisper-base

The first model streams throughout. The second is loaded from an empty compile cache, unloaded, and
loaded again.
"""

import argparse
import shlex
import tempfile
import threading
import time
from itertools import pairwise
from statistics import median, quantiles

import httpx
import psutil
from harness import NPUSERVE, running

_SETTLE_SECONDS = 5


class Stream(threading.Thread):
    """Keeps an answer streaming, and notes when each event comes."""

    def __init__(self, url: str, model: str) -> None:
        super().__init__(daemon=True)
        self._url, self._model = url, model
        self.answers: list[list[float]] = []
        self.stopping = threading.Event()

    def run(self) -> None:
        body = {"prompt": "Once", "max_tokens": 500, "ignore_eos": True, "stream": True}
        with httpx.Client(base_url=self._url, timeout=None) as client:
            while not self.stopping.is_set():
                self.answers.append(times := [])
                request = body | {"model": self._model}
                with client.stream("POST", "/v1/completions", json=request) as reply:
                    times.extend(time.perf_counter() for line in reply.iter_lines() if line)

    def report(self, name: str, start: float) -> None:
        pairs = (pair for times in self.answers for pair in pairwise(times))
        gaps = [1000 * (later - earlier) for earlier, later in pairs if later > start]
        print(
            f"{name}, {time.perf_counter() - start:.1f} s: gaps of {median(gaps):.0f} ms, "
            f"p99 {quantiles(gaps, n=100, method='inclusive')[-1]:.0f}, longest {max(gaps):.0f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("streaming")
    parser.add_argument("loaded")
    parser.add_argument("--flags", default="", help="for npuserve serve")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as cache:
        arguments = shlex.join([options.streaming, options.loaded, "--lazy", "--cache-dir", cache])
        with running(f"{NPUSERVE} serve {arguments} {options.flags}") as server:

            def change(action: str, model: str = options.loaded) -> None:
                url = f"{server.url}/models/{action}"
                httpx.post(url, json={"model": model}, timeout=None).raise_for_status()

            def report_memory(name: str) -> None:
                time.sleep(_SETTLE_SECONDS)
                resident = psutil.Process(server.pid).memory_info().rss
                print(f"{name}: {resident / 2**20:.0f} MiB resident", flush=True)

            report_memory("none loaded")
            change("load", options.streaming)
            report_memory("one loaded")
            (stream := Stream(server.url, options.streaming)).start()
            for name, action in [
                ("no load", None),
                ("cold load", "load"),
                ("unload", "unload"),
                ("warm load", "load"),
            ]:
                start = time.perf_counter()
                if action:
                    change(action)
                time.sleep(0 if action == "load" else _SETTLE_SECONDS)
                stream.report(name, start)
            stream.stopping.set()
            stream.join()
            report_memory("both loaded")
            change("unload")
            change("unload", options.streaming)
            report_memory("both unloaded")


if __name__ == "__main__":
    main()

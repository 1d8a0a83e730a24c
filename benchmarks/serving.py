"""npuserve against itself, over HTTP: start-up, idling, sampling, schemas, a busy core, drafts.

python benchmarks/serving.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import inspect
import json
import subprocess
import sys
import textwrap
import time
from functools import partial

import httpx
import psutil
from harness import Server, npuserve, report, running

SAMPLING = json.dumps({"temperature": 0.8, "top_p": 0.95})
TEXT = {"type": "string", "maxLength": 40}
FIELDS = {"name": TEXT, "age": {"type": "integer"}, "role": {"enum": ["guest", "host"]}}
PERSON = {
    "type": "object",
    "properties": FIELDS | {"hobbies": {"type": "array", "items": TEXT, "maxItems": 3}},
    "required": [*FIELDS, "hobbies"],
    "additionalProperties": False,
}
# Too long to finish, so that both sides write the same number of tokens.
PEOPLE = {"type": "array", "items": PERSON, "minItems": 100}
STRUCTURE = json.dumps({"structured_outputs": {"json": PEOPLE}})
CODE = inspect.getsource(textwrap.dedent)
COPYING = [f"Repeat this code exactly, but rename `margin` to `indent`.\n\n```python\n{CODE}```"]
WRITING = [
    "Write a short story about a lighthouse keeper.",
    "Explain how vaccines work.",
    "What should I consider when buying a used car?",
]


def rate(server: Server, workload: str, *flags: str) -> float:
    return server.bench(workload, *flags)["output_tok_s"]


def rate_beside_a_busy_process(server: Server, workload: str) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            psutil.Process(busy.pid).cpu_affinity(psutil.Process().cpu_affinity()[:1])
            return rate(server, workload)
        finally:
            busy.kill()


def chat_rate(server: Server, questions: list[str], temperature: float) -> float:
    """With prefill included, and the prefix cache kept out of it."""
    with httpx.Client(base_url=server.url, timeout=600) as client:
        start, tokens = time.perf_counter(), 0
        fields = {
            "temperature": temperature,
            "seed": 0,
            "max_tokens": 256,
            "cache_salt": str(start),
        }
        for question in questions:
            messages = [{"role": "user", "content": question}]
            reply = client.post("/v1/chat/completions", json={"messages": messages, **fields})
            tokens += reply.raise_for_status().json()["usage"]["completion_tokens"]
        return tokens / (time.perf_counter() - start)


def start_up(command: str) -> None:
    with running(command):  # Fills the compile cache.
        pass
    with running(command) as server:
        process = psutil.Process(server.pid)
        resident = process.memory_info().rss / 1e6
        print(f"second start: {server.seconds_to_ready:.1f} s, {resident:.0f} MB resident")
        print(f"idle: {process.cpu_percent(interval=5):.1f}% of a core", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--flags", default="")
    parser.add_argument("--repeats", type=int, default=3)
    parts = ["start", "sampling", "structure", "busy", "speculation"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    command, compare = (
        npuserve(options.model, options.flags),
        partial(report, repeats=options.repeats),
    )

    if "start" in options.parts:
        start_up(command)
    with running(command) as server:
        for workload in ("single", "batch"):
            plain = partial(rate, server, workload)
            if "sampling" in options.parts:
                compare(f"sampling, {workload}", partial(plain, "--extra", SAMPLING), plain)
            if "structure" in options.parts:
                compare(f"JSON schema, {workload}", partial(plain, "--extra", STRUCTURE), plain)
            if "busy" in options.parts:
                compare(
                    f"busy, {workload}",
                    partial(rate_beside_a_busy_process, server, workload),
                    plain,
                )
        if "speculation" in options.parts:
            with running(f"{command} --speculative-ngram") as drafting:
                # Sampled, since a greedy small model repeats itself, which would flatter drafts.
                for name, *task in (("editing", COPYING, 0), ("writing", WRITING, 0.8)):
                    rates = [partial(chat_rate, each, *task) for each in (drafting, server)]
                    compare(f"speculation, {name}", *rates)


if __name__ == "__main__":
    main()

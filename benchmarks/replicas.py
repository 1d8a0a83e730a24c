"""Routing by prefix against Ray's own, and two one-core replicas against one.

python -m tests.cluster.namespace python benchmarks/replicas.py MODEL
The model must be cached, since that namespace has no network.
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from harness import npuserve, report, running

CHATS, CLIENTS, TURNS = 24, 8, 4
WORDS = ["river", "stone", "cloud", "window", "garden", "market", "paper", "engine", "winter"]


def converse(url: str, seed: int) -> tuple[int, int]:
    """A chat's prompt tokens, and those of them that were cached."""
    seeded, messages, asked, cached = random.Random(seed), [], 0, 0
    for turn in range(TURNS):
        words = seeded.choices(WORDS, k=20 if turn else 300)
        messages.append({"role": "user", "content": " ".join(words)})
        body = {"messages": messages, "max_tokens": 16, "seed": seed, "ignore_eos": True}
        reply = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=600).json()
        messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})
        asked += reply["usage"]["prompt_tokens"]
        cached += reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        time.sleep(seeded.uniform(0, 1))  # Or the replica that has just answered is the least busy.
    return asked, cached


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    two = npuserve(options.model, "--replicas 2 --threads 1")
    for flag in ("--prefix-routing", "--no-prefix-routing"):
        with running(f"{two} {flag}") as server, ThreadPoolExecutor(CLIENTS) as pool:
            start = time.perf_counter()
            chats = pool.map(converse, [server.url] * CHATS, range(CHATS))
            asked, cached = map(sum, zip(*chats, strict=True))
            seconds = time.perf_counter() - start
            print(f"{flag}: {cached / asked:.1%} of prompt tokens cached, in {seconds:.0f} s")

    others = {"one such replica": "--replicas 1 --threads 1", "one process": "--threads 2"}
    for name, flags in others.items():
        with running(two) as pair, running(npuserve(options.model, flags)) as other:
            report(
                f"batch, two one-core replicas against {name}",
                lambda: pair.bench("batch")["output_tok_s"],
                lambda: other.bench("batch")["output_tok_s"],
                options.repeats,
            )


if __name__ == "__main__":
    main()

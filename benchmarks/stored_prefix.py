"""What --prefix-cache-dir saves after a restart, and what its writes cost a stream. No HTTP.

python benchmarks/stored_prefix.py HuggingFaceTB/SmolLM2-360M-Instruct
"""

import argparse
import os
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from harness import report
from threads import tokens_a_second

from npu_engine import Engine, ModelConfig, SamplingParams


def first_token_seconds(config: ModelConfig, prompt: list[int]) -> float:
    """In an engine that has just started."""
    with Engine(config) as engine:
        engine.generate("Warm up", SamplingParams(max_tokens=1))
        start = time.perf_counter()
        engine.generate(prompt, SamplingParams(max_tokens=1))
        return time.perf_counter() - start


def drop_from_page_cache(folder: Path) -> None:
    os.sync()
    for path in folder.rglob("*.kv"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=6000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    plain, prompt = ModelConfig(options.model), random.choices(range(1000), k=options.tokens)
    with tempfile.TemporaryDirectory() as folder:
        storing = replace(plain, prefix_cache_dir=folder)
        cold = first_token_seconds(storing, prompt)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*.kv"))
        print(f"cold: {cold:.2f} s, and {size / 2**20:.0f} MiB of files")
        for place in ("the page cache", "disk"):
            if place == "disk":
                drop_from_page_cache(Path(folder))
            stored = first_token_seconds(storing, prompt)
            print(f"from {place}: {stored:.2f} s, 1/{cold / stored:.0f} of cold", flush=True)

        # Every prompt is new, so each block that fills is written.
        with Engine(storing) as writing, Engine(plain) as quiet:
            for clients in (1, 8):
                rates = [
                    lambda each=each, clients=clients: tokens_a_second(each, clients, 128, 64)
                    for each in (writing, quiet)
                ]
                report(f"{clients} streams, while writing", *rates, options.repeats)


if __name__ == "__main__":
    main()

"""How prompts share the device: a short one behind a long one, and many short ones together.

python benchmarks/batching.py HuggingFaceTB/SmolLM2-135M-Instruct --npu host
"""

import argparse
import queue
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import report

from npu_engine import Engine, ModelConfig, SamplingParams

LONG, SHORT = 4000, 20


def first_token_seconds(engine: Engine, *lengths: int) -> float:
    """Until each of some random prompts, submitted together, has its first token."""
    model, parts = engine.model(), queue.SimpleQueue()
    prompts = (random.choices(range(model.vocab_size), k=length) for length in lengths)
    requests = [model.request(prompt, SamplingParams(max_tokens=1)) for prompt in prompts]
    start, left = time.perf_counter(), len(requests)
    engine.submit(requests, parts.put)
    while left:
        left -= len(parts.get())
    return time.perf_counter() - start


def prefill_rows(engine: Engine) -> int:
    """Padding included, so that it grows by the same for each turn."""
    (programs,) = engine.program_stats().values()
    return programs["prefill"].real_rows + programs["prefill"].padding_rows


def short_behind_long(engine: Engine, pool: ThreadPoolExecutor) -> None:
    alone = first_token_seconds(engine, SHORT)
    before = prefill_rows(engine)
    first_token_seconds(engine, SHORT)
    rows_a_turn = prefill_rows(engine) - before
    long, waits = pool.submit(first_token_seconds, engine, LONG), []
    time.sleep(0.2)
    while not long.done():
        before = prefill_rows(engine)
        seconds = first_token_seconds(engine, SHORT)
        waits.append(((prefill_rows(engine) - before) // rows_a_turn, seconds))
        time.sleep(random.uniform(0.2, 0.4))
    turns, seconds = map(max, zip(*waits, strict=True))
    print(
        f"{SHORT} tokens behind {LONG}, the worst of {len(waits)}: {turns} turns after the one "
        f"under way, {seconds:.2f} s against {alone:.2f} s alone"
    )


def long_under_a_flow(engine: Engine, pool: ThreadPoolExecutor) -> None:
    alone, ended = first_token_seconds(engine, LONG), threading.Event()

    def send_short_ones() -> int:
        return sum(bool(first_token_seconds(engine, SHORT)) for _ in iter(ended.is_set, True))

    clients = [pool.submit(send_short_ones) for _ in range(16)]
    seconds = first_token_seconds(engine, LONG)
    ended.set()
    served = sum(each.result() for each in clients)
    print(
        f"{LONG} tokens among {served} short prompts: {seconds:.1f} s against {alone:.1f} s alone"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--npu", default="host")
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    with (
        Engine(ModelConfig(options.model, npu=options.npu)) as engine,
        ThreadPoolExecutor(17) as pool,
    ):
        first_token_seconds(engine, 128)
        report(
            "32 prompts of 4 tokens, against one of 128",
            lambda: 1000 * first_token_seconds(engine, *[4] * 32),
            lambda: 1000 * first_token_seconds(engine, 128),
            options.repeats,
            unit="ms",
        )
        short_behind_long(engine, pool)
        long_under_a_flow(engine, pool)


if __name__ == "__main__":
    main()

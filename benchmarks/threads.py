"""How speed grows with --threads, with no HTTP. Only the shapes of the weights matter.

python benchmarks/threads.py HuggingFaceTB/SmolLM2-135M-Instruct --threads 1 2 4 8 16
"""

import argparse
import queue
import random
import time
from statistics import median

from npu_engine import Engine, ModelConfig, SamplingParams

# Requests at once, and tokens in and out, as in `npuserve bench`.
WORKLOADS = {"single": (1, 128, 128), "batch": (16, 128, 128), "prefill": (1, 1024, 1)}


def tokens_a_second(engine: Engine, clients: int, tokens_in: int, tokens_out: int) -> float:
    model, steps = engine.model(), queue.SimpleQueue()
    params = SamplingParams(max_tokens=tokens_out, temperature=0, ignore_eos=True)
    prompts = (random.choices(range(model.vocab_size), k=tokens_in) for _ in range(clients))
    requests = [model.request(prompt, params) for prompt in prompts]
    start, left = time.perf_counter(), clients
    engine.submit(requests, steps.put)
    while left:
        left -= sum(part.is_last for _, part in steps.get())
    return clients * (tokens_out if tokens_out > 1 else tokens_in) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--quantization")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    config = ModelConfig(options.model, quantization=options.quantization, max_model_len=2048)
    for threads in options.threads:
        with Engine(config, threads=threads) as engine:
            tokens_a_second(engine, 1, 128, 8)
            rates = {
                name: median(tokens_a_second(engine, *sizes) for _ in range(options.repeats))
                for name, sizes in WORKLOADS.items()
            }
        print(f"{threads} threads:", *(f"{n} {rate:.0f}" for n, rate in rates.items()), flush=True)


if __name__ == "__main__":
    main()

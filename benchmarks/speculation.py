"""One stream of ordinary chat with a draft model, against the same without, with no HTTP.

    python benchmarks/speculation.py HuggingFaceTB/SmolLM2-1.7B-Instruct \\
        HuggingFaceTB/SmolLM2-135M-Instruct

The time includes the prompt's. It stops if the two answers differ.
"""

import argparse
import time
from dataclasses import replace

from npu_engine import Engine, ModelConfig, SamplingParams

QUESTIONS = [
    "Why is the sky blue?",
    "Write a Python function that merges two sorted lists.",
    "Give me five tips for sleeping better.",
    "Write a short story about a lighthouse keeper.",
    "Draft an email that asks my landlord to fix the heating.",
    "What caused the French Revolution?",
]


def answer(engine: Engine, question: str, params: SamplingParams) -> tuple[list[int], float]:
    start = time.perf_counter()
    completion = engine.chat([{"role": "user", "content": question}], params)
    return completion.token_ids, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("draft")
    parser.add_argument("--quantization")
    parser.add_argument("--temperatures", type=float, nargs="+", default=[0, 0.8])
    parser.add_argument("--tokens", type=int, default=128)
    options = parser.parse_args()

    config = ModelConfig(options.model, quantization=options.quantization, max_model_len=2048)
    with Engine(replace(config, speculative_model=options.draft)) as fast, Engine(config) as plain:
        for engine in (fast, plain):
            answer(engine, "Hello!", SamplingParams(max_tokens=8))
        for temperature in options.temperatures:
            params = SamplingParams(max_tokens=options.tokens, temperature=temperature, seed=0)
            params, times = replace(params, cache_salt=str(temperature)), []
            for question in QUESTIONS:
                (ours, after), (base, before) = (answer(e, question, params) for e in (fast, plain))
                if ours != base:
                    raise SystemExit(f"The answers differ: {question}")
                times.append((before, after))
            ratio = sum(before for before, _ in times) / sum(after for _, after in times)
            each = " ".join(f"{before / after:.2f}" for before, after in times)
            print(f"temperature {temperature}: {ratio:.2f}x; by question {each}", flush=True)
        (stats,) = fast.stats().values()
        print(f"{stats.accepted_draft_tokens} of {stats.drafted_tokens} drafted tokens were right")


if __name__ == "__main__":
    main()

"""Prefill against OpenVINO GenAI, on the same GGUF file, in one process.

pip install openvino-genai
python benchmarks/openvino_prefill.py SmolLM2-135M-Instruct-Q8_0.gguf
"""

import argparse

import numpy as np
import openvino
import openvino_genai as genai
from harness import rate, report

from npu_engine import Engine, SamplingParams

TOKENS = 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()

    scheduling, one_token = genai.SchedulerConfig(), genai.GenerationConfig(max_new_tokens=1)
    scheduling.cache_size = 1  # In GB.
    peer = genai.ContinuousBatchingPipeline(options.file, scheduling, "CPU")
    seeded = np.random.default_rng(0)

    def prompt() -> np.ndarray:
        return seeded.integers(100, 30_000, (1, TOKENS))

    with Engine(options.file) as engine:
        params = SamplingParams(max_tokens=1, temperature=0)
        ours = rate(TOKENS, lambda: engine.generate(prompt()[0].tolist(), params))
        theirs = rate(TOKENS, lambda: peer.generate([openvino.Tensor(prompt())], [one_token]))
        report("prefill", ours, theirs, options.repeats)


if __name__ == "__main__":
    main()

"""Decoding at 8,000 tokens of context with an int8 KV cache, against the usual one, with no HTTP.

python benchmarks/long_context.py HuggingFaceTB/SmolLM2-135M-Instruct --quantization int8
"""

import argparse
from dataclasses import replace

from harness import report
from limits import LONG, step_seconds

from npu_engine import Engine, ModelConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--quantization")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    config = ModelConfig(options.model, quantization=options.quantization)
    with Engine(replace(config, kv_cache_dtype="int8")) as narrow, Engine(config) as wide:
        rates = [lambda each=each: 1 / step_seconds(each, LONG) for each in (narrow, wide)]
        report("int8 KV", *rates, options.repeats)


if __name__ == "__main__":
    main()

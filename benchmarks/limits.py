"""How near the engine comes to this machine's memory bandwidth and arithmetic, with no HTTP.

    python benchmarks/limits.py HuggingFaceTB/SmolLM2-1.7B-Instruct

The limits are measured apart from the engine's kernels, in turn with them, by peaks.cpp.
"""

import argparse
import time
from itertools import pairwise
from statistics import median

from peaks import peak_meter
from transformers import AutoConfig

from npu_engine import Engine, ModelConfig, SamplingParams, plan
from npu_engine.device.host import usable_cpus
from npu_engine.device.isa import current_isa

SHORT, LONG, CHUNK = 64, 8000, 128


def step_seconds(engine: Engine, context: int) -> float:
    params = SamplingParams(max_tokens=24, temperature=0, ignore_eos=True)
    arrivals = [time.perf_counter() for _ in engine.stream(range(1000, 1000 + context), params)]
    return median(later - earlier for earlier, later in pairwise(arrivals))


def chunk_seconds(engine: Engine) -> float:
    start = time.perf_counter()
    engine.generate(range(1000, 1000 + CHUNK), SamplingParams(max_tokens=0, cache_salt=str(start)))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="of the Llama family, with its embeddings as its head")
    parser.add_argument("--gguf", help="a file of that model, to run in its place")
    parser.add_argument("--quantization", choices=["int8", "int4"])
    parser.add_argument("--long", action="store_true", help=f"also a step at {LONG} tokens")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()

    c = AutoConfig.from_pretrained(options.model)
    heads = 2 * c.head_dim * (c.num_attention_heads + c.num_key_value_heads)
    layer_weights = c.num_hidden_layers * c.hidden_size * (heads + 3 * c.intermediate_size)
    token_bytes = c.num_hidden_layers * 2 * c.num_key_value_heads * c.head_dim * 2
    config = ModelConfig(options.gguf or options.model, quantization=options.quantization)
    step_bytes = plan(config)[0].memory["weights"]

    rounds = []
    with Engine(config) as engine, peak_meter(usable_cpus(), current_isa()) as measure_peaks:
        for _ in range(options.repeats):
            peaks, short = measure_peaks(), step_seconds(engine, SHORT)
            figures = {
                "memory, GB/s": peaks.bandwidth,
                "decode step, ms": 1e3 * short,
                "decode, GB/s": (step_bytes + SHORT * token_bytes) / short / 1e9,
            }
            if options.long:
                extra = step_seconds(engine, LONG) - short
                figures["long step, extra ms"] = 1e3 * extra
                figures["its extra KV, GB/s"] = (LONG - SHORT) * token_bytes / extra / 1e9
            is_quantized = options.quantization or options.gguf
            figures["arithmetic, Gop/s"] = peaks.int8 if is_quantized else peaks.bfloat16
            figures["prefill, Gop/s"] = 2 * layer_weights * CHUNK / chunk_seconds(engine) / 1e9
            rounds.append(figures)
    for name in rounds[0]:
        print(f"{name}: {median(figures[name] for figures in rounds):.1f}")


if __name__ == "__main__":
    main()

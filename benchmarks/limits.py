"""How near the engine comes to this machine's memory bandwidth and arithmetic, with no HTTP.

    python benchmarks/limits.py HuggingFaceTB/SmolLM2-1.7B-Instruct

The limits are measured apart from the engine's kernels, in turn with them, by peaks.cpp.
"""

import argparse
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from transformers import AutoConfig

from npu_engine import Engine, ModelConfig, SamplingParams
from npu_engine.device.formats import weight_bytes
from npu_engine.device.host import usable_cpus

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
    parser.add_argument("model", help="of the Llama family")
    parser.add_argument("--quantization", choices=["int8"])
    parser.add_argument("--long", action="store_true", help=f"also a step at {LONG} tokens")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()

    c = AutoConfig.from_pretrained(options.model)
    heads = 2 * c.head_dim * (c.num_attention_heads + c.num_key_value_heads)
    layer_weights = c.num_hidden_layers * c.hidden_size * (heads + 3 * c.intermediate_size)
    weight_size = weight_bytes(options.quantization or "bfloat16")
    step_bytes = (layer_weights + c.vocab_size * c.hidden_size) * weight_size
    token_bytes = c.num_hidden_layers * 2 * c.num_key_value_heads * c.head_dim * 2

    config = ModelConfig(options.model, quantization=options.quantization)
    with Engine(config) as engine, tempfile.TemporaryDirectory() as folder:
        source, peaks = Path(__file__).with_name("peaks.cpp"), f"{folder}/peaks"
        subprocess.run(["c++", "-O2", "-march=native", "-pthread", source, "-o", peaks], check=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        meter = subprocess.Popen([peaks, str(usable_cpus())], **pipes)
        rounds = []
        for _ in range(options.repeats):
            print(file=meter.stdin, flush=True)
            bandwidth, bf16_peak, int8_peak = map(float, meter.stdout.readline().split())
            short = step_seconds(engine, SHORT)
            figures = {
                "memory, GB/s": bandwidth,
                "decode step, ms": 1e3 * short,
                "decode, GB/s": (step_bytes + SHORT * token_bytes) / short / 1e9,
            }
            if options.long:
                extra = step_seconds(engine, LONG) - short
                figures["long step, extra ms"] = 1e3 * extra
                figures["its extra KV, GB/s"] = (LONG - SHORT) * token_bytes / extra / 1e9
            figures["arithmetic, Gop/s"] = int8_peak if options.quantization else bf16_peak
            figures["prefill, Gop/s"] = 2 * layer_weights * CHUNK / chunk_seconds(engine) / 1e9
            rounds.append(figures)
        meter.communicate()
    for name in rounds[0]:
        print(f"{name}: {median(figures[name] for figures in rounds):.1f}")


if __name__ == "__main__":
    main()

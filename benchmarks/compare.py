"""npuserve against another server. They take turns, and the medians are compared.

    python benchmarks/compare.py HuggingFaceTB/SmolLM2-135M-Instruct --label "135M bf16" \\
        --peer "llama-server -m model.gguf -t 2 -np 16 -c 32768 --cache-ram 0 -fa on"

Each line of output is JSON, which chart.py reads.
"""

import argparse
import json
from statistics import median

from harness import npuserve, running

FIGURES = {
    "single": "output_tok_s",
    "batch": "output_tok_s",
    "prefill": "prompt_tok_s",
    "mixed": "itl_p99_ms",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--label", required=True)
    parser.add_argument("--peer", required=True, help="the other server's command, less --port")
    parser.add_argument("--flags", default="", help='for npuserve: --flags="--quantization int8"')
    parser.add_argument("--workloads", nargs="+", choices=FIGURES, default=list(FIGURES)[:3])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    with running(npuserve(options.model, options.flags)) as ours, running(options.peer) as peer:
        for workload in options.workloads:
            runs = {"npuserve": [], "peer": []}
            for seed in range(options.repeats):
                for figures, server in zip(runs.values(), (ours, peer), strict=True):
                    figures.append(server.bench(workload, "--seed", str(seed))[FIGURES[workload]])
            ratio = round(median(runs["npuserve"]) / median(runs["peer"]), 2)
            line = {"label": options.label, "workload": workload, **runs, "ratio": ratio}
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()

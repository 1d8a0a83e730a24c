"""npuserve against another server. They take turns, and the medians are compared.

    python benchmarks/compare.py --pair "135M bf16" HuggingFaceTB/SmolLM2-135M-Instruct \\
        "llama-server -m model.gguf -t 2 -np 16 -c 32768 --cache-ram 0 -fa on"

With several pairs, each is also set against the others' peers. Each line of output is JSON, which
chart.py reads.
"""

import argparse
import json
from contextlib import ExitStack
from statistics import median

from harness import Server, npuserve, running

FIGURES = {
    "single": "output_tok_s",
    "batch": "output_tok_s",
    "prefill": "prompt_tok_s",
    "mixed": "itl_p99_ms",
}


def compare(pairs: dict[str, tuple[Server, Server]], workload: str, repeats: int) -> None:
    runs = {label: {"npuserve": [], "peer": []} for label in pairs}
    for seed in range(repeats):
        for label, servers in pairs.items():
            for figures, server in zip(runs[label].values(), servers, strict=True):
                figures.append(server.bench(workload, "--seed", str(seed))[FIGURES[workload]])
    for label, own in runs.items():
        ours = median(own["npuserve"])
        ratios = {name: round(ours / median(run["peer"]), 2) for name, run in runs.items()}
        line = {"label": label, "workload": workload, **own, "ratio": ratios.pop(label)}
        print(json.dumps(line | {"to_other_peers": ratios}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--pair",
        nargs=3,
        action="append",
        required=True,
        metavar=("LABEL", "MODEL", "PEER"),
        help="MODEL may be followed by flags, and PEER is a command without its --port",
    )
    parser.add_argument("--workloads", nargs="+", choices=FIGURES, default=list(FIGURES)[:3])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    with ExitStack() as servers:
        pairs = {}
        for label, model, peer in options.pair:
            commands = npuserve(*model.split(maxsplit=1)), peer
            pairs[label] = tuple(servers.enter_context(running(each)) for each in commands)
        for workload in options.workloads:
            compare(pairs, workload, options.repeats)


if __name__ == "__main__":
    main()

"""How far `npuserve plan --simulate` is from `npuserve bench`, on the host.

python benchmarks/simulation.py HuggingFaceTB/SmolLM2-135M-Instruct --rates 0.5 1
"""

import argparse
import json
import shlex
import subprocess
from statistics import median

from harness import NPUSERVE, npuserve, running

FIGURES = ("output_tok_s", "ttft_p50_ms", "ttft_p99_ms", "itl_p50_ms", "itl_p99_ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--flags", default="")
    parser.add_argument("--rates", nargs="+", required=True)
    parser.add_argument("--requests", default="24")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()

    plan = shlex.split(f"{NPUSERVE} plan --simulate --json {options.flags}")
    with running(npuserve(options.model, options.flags)) as server:
        for rate in options.rates:
            traffic = ["--request-rate", rate, "--requests", options.requests]
            errors = []
            for _ in range(options.runs):
                planned = json.loads(subprocess.check_output([*plan, options.model, *traffic]))
                estimate, real = (
                    planned["simulation"]["estimate"],
                    server.bench("poisson", *traffic),
                )
                errors.append([estimate[name] / real[name] - 1 for name in FIGURES])
            print(f"{rate} requests/s: the estimate's error, as a median and in each run")
            for name, runs in zip(FIGURES, zip(*errors, strict=True), strict=True):
                print(
                    f"  {name:13} {median(runs):+5.0%} ",
                    *(f"{each:+5.0%}" for each in runs),
                    flush=True,
                )


if __name__ == "__main__":
    main()

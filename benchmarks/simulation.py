"""How far `npuserve plan --simulate` is from `npuserve bench`, on the host.

python benchmarks/simulation.py HuggingFaceTB/SmolLM2-135M-Instruct --rates 0.5 1.5 6
"""

import argparse
import json
import shlex
import subprocess

from harness import NPUSERVE, npuserve, running

FIGURES = ("output_tok_s", "ttft_p50_ms", "ttft_p99_ms", "itl_p50_ms", "itl_p99_ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--flags", default="")
    parser.add_argument("--rates", nargs="+", required=True)
    parser.add_argument("--requests", default="48")
    options = parser.parse_args()

    plan = shlex.split(f"{NPUSERVE} plan --simulate --json {options.flags}")
    with running(npuserve(options.model, options.flags)) as server:
        for rate in options.rates:
            traffic = ["--request-rate", rate, "--requests", options.requests]
            planned = json.loads(subprocess.check_output([*plan, options.model, *traffic]))
            estimate, real = planned["simulation"]["estimate"], server.bench("poisson", *traffic)
            print(f"{rate} requests/s, estimated against measured:")
            for name in FIGURES:
                error = estimate[name] / real[name] - 1
                print(
                    f"  {name:13} {estimate[name]:9.1f} {real[name]:9.1f} {error:+.0%}", flush=True
                )


if __name__ == "__main__":
    main()

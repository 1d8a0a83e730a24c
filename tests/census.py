"""Serves a small random model of every decoder-only type in transformers, and writes the list.

    python -m tests.census docs/decoders.md

It fails if a model is served with wrong logprobs, or if fewer than three quarters are served.
"""

import os
import sys
import tempfile
import textwrap
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import transformers

from npu_engine import Engine, LoadError, ModelConfig
from npu_engine.models.families import FAMILIES
from tests.support.census import CLASSES, save_decoder
from tests.support.oracle import load_oracle, logprob_errors, oracle_logprobs, random_prompt

OPENING = """# Decoder types

A model's type is the `model_type` in its `config.json`. This says whether one is served:

```sh
npuserve plan ibm-granite/granite-4.0-350m
```"""
TOLERANCE = 1e-4
SERVED, UNTRIED, WRONG = "served", "untried", "wrong"


def outcome(kind):
    """One of the three above, or else the reason for its refusal."""
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            oracle = load_oracle(folder := save_decoder(Path(scratch, "model"), kind))
            oracle_logprobs(oracle, random_prompt(30))
        except Exception:
            return UNTRIED
        traced = serve(folder, oracle, "transformers")
        return serve(folder, oracle, "native") if traced != SERVED and kind in FAMILIES else traced


def serve(folder, oracle, model_impl):
    config = ModelConfig(
        folder, model_impl=model_impl, dtype="float32", prefill_chunk_size=16, max_num_seqs=1
    )
    try:
        with Engine(config, threads=1, cache_dir=folder.parent) as engine:
            errors = logprob_errors(engine, oracle, random_prompt(40), new_tokens=12)
    except LoadError as error:
        reason = str(error).replace(str(folder), "it").rpartition(", since ")[2]
        return reason.rpartition("; ")[0].partition(" (")[0]
    return SERVED if all(error < TOLERANCE for error in errors) else WRONG


def page(kinds):
    def listed(names):
        return ", ".join(f"`{name}`" for name in names)

    refused = {r: names for r, names in kinds.items() if r not in (SERVED, UNTRIED, WRONG)}
    paragraphs = [
        f"Of the {len(CLASSES)} decoder-only types in transformers {transformers.__version__}, "
        f"**{len(kinds[SERVED])} are served**. `make census` writes this page. It builds a small "
        "random model of each type, and compares its logprobs with transformers' through prefill "
        f"and decode; the mean error must be under {TOLERANCE} in float32. "
        "[Models](models.md#decoders-from-transformers) says which were tested with real weights.",
        "## Served",
        listed(kinds[SERVED]),
        "## Refused at start",
    ]
    rows = [f"| {listed(names)} | {reason} |" for reason, names in sorted(refused.items())]
    untried = f"The census could not build a small model of these: {listed(kinds[UNTRIED])}."
    wrapped = [OPENING] + [
        textwrap.fill(each, 105, break_on_hyphens=False) for each in (*paragraphs, untried)
    ]
    table = "\n".join(["| types | because |", "|---|---|", *rows])
    return "\n\n".join([*wrapped[:-1], table, "## Not tried", wrapped[-1]]) + "\n"


def main():
    kinds = defaultdict(list)
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for kind, result in zip(CLASSES, pool.map(outcome, CLASSES), strict=True):
            print(f"{kind}: {result}", flush=True)
            kinds[result].append(kind)
    Path(sys.argv[1]).write_text(page(kinds))
    if kinds[WRONG] or len(kinds[SERVED]) < 0.75 * len(CLASSES):
        sys.exit(f"{len(kinds[SERVED])} of {len(CLASSES)} are served. Wrong: {kinds[WRONG]}")


if __name__ == "__main__":
    main()

"""The `batch` workload spread over 8 rank-16 adapters on all projections, against the base model.

python benchmarks/lora.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import tempfile
from pathlib import Path

from harness import npuserve, report, running
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

NAMES = [f"adapter-{number}" for number in range(8)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--flags", default="")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model = AutoModelForCausalLM.from_pretrained(options.model)
        for name in NAMES:
            config = LoraConfig(
                r=16, lora_alpha=1, target_modules="all-linear", init_lora_weights=False
            )
            adapted = get_peft_model(model, config)
            adapted.save_pretrained(Path(folder) / name)
            model = adapted.unload()
        modules = " ".join(f"{name}={folder}/{name}" for name in NAMES)
        with (
            running(npuserve(options.model, options.flags)) as plain,
            running(npuserve(options.model, f"{options.flags} --lora-modules {modules}")) as server,
        ):
            report(
                "batch with 8 adapters",
                lambda: server.bench("batch", models=NAMES)["output_tok_s"],
                lambda: plain.bench("batch")["output_tok_s"],
                options.repeats,
            )


if __name__ == "__main__":
    main()

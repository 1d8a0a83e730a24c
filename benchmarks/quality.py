"""What each weight format costs: KL divergence from transformers in float32, and perplexity.

    python benchmarks/quality.py HuggingFaceTB/SmolLM2-135M-Instruct

The default text is Python's language reference, which ships with Python.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from npu_engine import Engine, ModelConfig, SamplingParams, plan
from npu_engine.device.runtime import LoadedProgram

WINDOW = 512


def windows_of(model: str, text: str, count: int) -> list[list[int]]:
    """Spread evenly over the text."""
    tokens = AutoTokenizer.from_pretrained(model).encode(text, verbose=False)
    stride = max(WINDOW, len(tokens) // count)
    return [tokens[at : at + WINDOW] for at in range(0, len(tokens) - WINDOW + 1, stride)][:count]


def exact_logprobs(model: str, windows: list[list[int]]) -> list[torch.Tensor]:
    oracle = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        return [oracle(torch.tensor([window])).logits[0, :-1].log_softmax(-1) for window in windows]


def served_logprobs(engine: Engine, window: list[int]) -> torch.Tensor:
    """Over the whole vocabulary. The API gives only the best few, so this reads the device."""
    logits, run = [], LoadedProgram.run

    def run_and_keep(program: LoadedProgram, rows: int) -> None:
        run(program, rows)
        if program.name == "head":
            logits.append(torch.tensor(program.read("logits")[:rows]))

    with patch.object(LoadedProgram, "run", run_and_keep):
        engine.generate(window, SamplingParams(max_tokens=0, prompt_logprobs=0))
    return torch.cat(logits)[: len(window) - 1].log_softmax(-1)


def compare(
    engine: Engine, windows: list[list[int]], exact: list[torch.Tensor]
) -> dict[str, float]:
    rows = []
    for window, theirs in zip(windows, exact, strict=True):
        ours, actual = served_logprobs(engine, window), torch.tensor(window[1:])[:, None]
        divergence = (theirs.exp() * (theirs - ours)).sum(-1).mean()
        same_best = (ours.argmax(-1) == theirs.argmax(-1)).float().mean()
        losses = [-scores.gather(-1, actual).mean() for scores in (ours, theirs)]
        rows.append(torch.stack([divergence, same_best, *losses]))
    divergence, same_best, loss, exact_loss = torch.stack(rows).mean(0)
    return {
        "KL": divergence.item(),
        "same best token": same_best.item(),
        "perplexity": loss.exp().item(),
        "added perplexity": (loss - exact_loss).expm1().item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--windows", type=int, default=16, help=f"of {WINDOW} tokens each")
    parser.add_argument("--gguf", nargs="+", default=[], help="files of that model, to add")
    options = parser.parse_args()

    text = options.text.read_text() if options.text else "\n".join(dict.fromkeys(topics.values()))
    windows = windows_of(options.model, text, options.windows)
    exact = exact_logprobs(options.model, windows)
    configs = {
        "bfloat16": ModelConfig(options.model),
        "bfloat16 with int8 KV": ModelConfig(options.model, kv_cache_dtype="int8"),
        **{each: ModelConfig(options.model, quantization=each) for each in ("int8", "int4")},
        **{Path(file).name: ModelConfig(file) for file in options.gguf},
    }
    for name, config in configs.items():
        with Engine(config) as engine:
            figures = compare(engine, windows, exact)
        size = f"weights {plan(config)[0].memory['weights'] / 1e6:.0f} MB"
        print(name, size, *(f"{k} {v:.4f}" for k, v in figures.items()), sep=", ", flush=True)


if __name__ == "__main__":
    main()

"""How near npuserve and llama.cpp come to a GGUF file's dequantized weights, and its tokens.

    python benchmarks/gguf_accuracy.py ORIGINAL FILE.gguf --peer "llama-server -m FILE.gguf"

transformers dequantizes the file, and runs it in float32. After every fourth token of some text,
each side gives its ten likeliest next tokens, and their logprobs are compared.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from statistics import mean

import httpx
import torch
from harness import running
from quality import WINDOW, windows_of
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from npu_engine import Engine, ModelConfig, SamplingParams

BEST, STRIDE = 10, 4
Guesses = list[tuple[int, float]]


def ours(engine: Engine, prompt: list[int]) -> Guesses:
    answer = engine.generate(prompt, SamplingParams(max_tokens=1, temperature=0, logprobs=BEST))
    return list(answer.logprobs[0].top)


def theirs(url: str, prompt: list[int]) -> Guesses:
    body = {"prompt": prompt, "n_predict": 1, "n_probs": BEST, "temperature": 0}
    reply = httpx.post(f"{url}/completion", json=body, timeout=600).raise_for_status().json()
    # It says nothing of a token that is only part of a character.
    steps = reply.get("completion_probabilities", [])
    return [(each["id"], each["logprob"]) for step in steps for each in step["top_logprobs"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("original", help="the checkpoint that the file was made from")
    parser.add_argument("file", type=Path)
    parser.add_argument("--peer", required=True, help="a command that takes --port")
    parser.add_argument("--windows", type=int, default=2, help=f"of {WINDOW} tokens each")
    options = parser.parse_args()

    text = "\n".join(dict.fromkeys(topics.values()))
    oracle = AutoModelForCausalLM.from_pretrained(
        options.file.parent, gguf_file=options.file.name, dtype=torch.float32
    )
    errors: dict[str, list[float]] = {"npuserve": [], "llama.cpp": []}
    with Engine(ModelConfig(options.file, max_num_seqs=1)) as engine, running(options.peer) as peer:
        # From tokenizer.json itself: AutoTokenizer rebuilds some, and loses SmolLM2's digit rule.
        expected = Tokenizer.from_pretrained(options.original).encode(text).ids
        same = engine.model().tokenizer.encode(text).ids == expected
        print(f"{len(expected)} token ids {'equal' if same else 'DIFFER FROM'} the original's")
        for window in windows_of(options.original, text, options.windows):
            with torch.no_grad():
                exact = oracle(torch.tensor([window])).logits[0].log_softmax(-1)
            for end in range(STRIDE, WINDOW + 1, STRIDE):
                found = ours(engine, window[:end]), theirs(peer.url, window[:end])
                for kept, guesses in zip(errors.values(), found, strict=True):
                    kept += [abs(score - exact[end - 1, token].item()) for token, score in guesses]
    for name, each in errors.items():
        print(f"{name}: a mean error of {mean(each):.4f} in {len(each)} logprobs")


if __name__ == "__main__":
    main()

"""Writes a checkpoint with a well-known model's shapes and random weights, for compare.py.

python benchmarks/random_model.py LFM2-350M /tmp/lfm2
"""

import argparse

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"  # Any that the peer also knows would do.
SHAPES = {
    "LFM2-350M": {
        "model_type": "lfm2",
        "vocab_size": 65536,
        "num_hidden_layers": 16,
        "full_attn_idxs": [2, 5, 8, 10, 12, 14],
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "intermediate_size": 4608,
        "block_auto_adjust_ff_dim": False,
    },
    "Qwen3.5-0.8B": {
        "model_type": "qwen3_5_text",
        "vocab_size": 248320,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
        "intermediate_size": 3584,
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", choices=SHAPES)
    parser.add_argument("folder")
    options = parser.parse_args()
    shapes = {"hidden_size": 1024, "tie_word_embeddings": True, **SHAPES[options.shapes]}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**shapes), dtype=torch.bfloat16)
    model.save_pretrained(options.folder)
    AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(options.folder)
    print(f"{model.num_parameters():,} parameters")


if __name__ == "__main__":
    main()

"""Random LoRA adapters, written by peft."""

import torch
from peft import LoraConfig, PeftModel, get_peft_model

from tests.support.oracle import load_oracle


def save_adapter(folder, base, seed=0, **config):
    torch.manual_seed(seed)
    options = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear"} | config
    model = get_peft_model(load_oracle(base), LoraConfig(**options))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                parameter.normal_(std=0.04)
    model.save_pretrained(folder)
    return folder


def adapted_oracle(base, adapter):
    return PeftModel.from_pretrained(load_oracle(base), adapter).eval()

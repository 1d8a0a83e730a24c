"""The supported families, by the `model_type` in config.json."""

from npu_engine.errors import LoadError
from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.families import (
    exaone,
    gemma,
    gpt2,
    gpt_oss,
    llama,
    midm,
    mistral,
    opt,
    phi,
    qwen,
    qwen_moe,
)
from npu_engine.models.family import Family

FAMILIES = {
    "exaone": exaone.EXAONE3,
    "exaone4": exaone.EXAONE4,
    "gemma": gemma.GEMMA,
    "gemma2": gemma.GEMMA2,
    "gemma3_text": gemma.GEMMA3,
    "gpt2": gpt2.GPT2,
    "gpt_oss": gpt_oss.GPT_OSS,
    "llama": llama.LLAMA,
    "midm-bitext-S": midm.MIDM,
    "mistral": mistral.MISTRAL,
    "opt": opt.OPT,
    "phi": phi.PHI,
    "phi3": phi.PHI3,
    "qwen2": qwen.QWEN2,
    "qwen2_moe": qwen_moe.QWEN2_MOE,
    "qwen3": qwen.QWEN3,
    "qwen3_moe": qwen_moe.QWEN3_MOE,
}


def family_of(checkpoint: Checkpoint) -> Family:
    config = checkpoint.raw_config
    with checkpoint.reading("config.json"):
        family = FAMILIES.get(config.get("model_type", ""))
        architecture = (config.get("architectures") or [""])[0]
        generates = architecture.endswith(("ForCausalLM", "LMHeadModel")) or not architecture
        quantized = (config.get("quantization_config") or {}).get("quant_method")
    if family is None or not generates:
        raise LoadError(
            f"{checkpoint.name} has the unsupported architecture "
            f"{architecture or config.get('model_type')!r}; "
            f"use a causal language model of type {', '.join(FAMILIES)}."
        )
    if quantized not in (None, family.reads_quantized):
        raise LoadError(
            f"{checkpoint.name} is already quantized; serve the original with --quantization."
        )
    return family

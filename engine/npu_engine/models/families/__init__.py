"""The supported families, by the architecture that config.json names."""

from npu_engine.errors import LoadError
from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.families import llama
from npu_engine.models.family import Family

FAMILIES = {
    "LlamaForCausalLM": llama.FAMILY,
}


def family_of(checkpoint: Checkpoint) -> Family:
    with checkpoint.reading("config.json"):
        architecture = (checkpoint.raw_config.get("architectures") or ["unnamed"])[0]
        family = FAMILIES.get(architecture)
    if family is None:
        raise LoadError(
            f"{checkpoint.name} has the unsupported architecture {architecture!r}; "
            f"use one of {', '.join(FAMILIES)}."
        )
    if "quantization_config" in checkpoint.raw_config:
        raise LoadError(
            f"{checkpoint.name} is already quantized; serve the original with --quantization."
        )
    return family

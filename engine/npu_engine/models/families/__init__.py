"""The supported families, by the `model_type` in config.json."""

from npu_engine.errors import LoadError
from npu_engine.models.config_keys import check_storage
from npu_engine.models.families import (
    bart,
    bert,
    distilbert,
    exaone,
    exported,
    gemma,
    gemma_vision,
    gpt2,
    gpt_oss,
    idefics,
    llama,
    midm,
    opt,
    phi,
    qwen,
    qwen_moe,
    qwen_vision,
    roberta,
    t5,
    time_series,
    wav2vec2,
    whisper,
)
from npu_engine.models.family import Family
from npu_engine.weights.checkpoint import Checkpoint

FAMILIES = {
    "bart": bart.BART,
    "bert": bert.BERT,
    "distilbert": distilbert.DISTILBERT,
    "exaone": exaone.EXAONE3,
    "exaone4": exaone.EXAONE4,
    "gemma": gemma.GEMMA,
    "gemma2": gemma.GEMMA2,
    "gemma3_text": gemma.GEMMA3,
    "gpt2": gpt2.GPT2,
    "gpt_oss": gpt_oss.GPT_OSS,
    "llama": llama.LLAMA,
    "midm-bitext-S": midm.MIDM,
    "mistral": llama.MISTRAL,
    "mpnet": roberta.MPNET,
    "opt": opt.OPT,
    "pegasus": bart.PEGASUS,
    "phi": phi.PHI,
    "phi3": phi.PHI3,
    "qwen2": qwen.QWEN2,
    "qwen2_moe": qwen_moe.QWEN2_MOE,
    "qwen3": qwen.QWEN3,
    "qwen3_moe": qwen_moe.QWEN3_MOE,
    "roberta": roberta.ROBERTA,
    "t5": t5.T5,
    "wav2vec2": wav2vec2.WAV2VEC2,
    "whisper": whisper.WHISPER,
    "xlm-roberta": roberta.ROBERTA,
    "time_series_transformer": time_series.TIME_SERIES,
    "gemma3": gemma_vision.GEMMA3,
    "paligemma": gemma_vision.PALIGEMMA,
    **dict.fromkeys(("idefics3", "smolvlm"), idefics.IDEFICS3),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl"), qwen_vision.QWEN2_VL),
    **dict.fromkeys(("audio-spectrogram-transformer", "clip", "resnet", "vit"), exported.EXPORTED),
}


def family_of(checkpoint: Checkpoint) -> Family:
    config = checkpoint.raw_config
    with checkpoint.reading("config.json"):
        family = FAMILIES.get(config.get("model_type", ""))
        architecture = checkpoint.architecture
    if family is None:
        raise LoadError(
            f"{checkpoint.name} has the unsupported architecture "
            f"{architecture or config.get('model_type')!r}; "
            f"use a model of type {', '.join(FAMILIES)}."
        )
    if family is t5.T5 and (checkpoint.has_modules or architecture.endswith("EncoderModel")):
        family = t5.T5_ENCODER
    # sentence-transformers takes any architecture's hidden states.
    endings = (*family.architectures, *(["Model"] if checkpoint.has_modules else []))
    if architecture and not architecture.endswith(endings):
        raise LoadError(
            f"{checkpoint.name} has the unsupported architecture {architecture!r}; "
            f"use one whose name ends in {' or '.join(family.architectures)}."
        )
    check_storage(checkpoint, family.reads_quantized)
    return family

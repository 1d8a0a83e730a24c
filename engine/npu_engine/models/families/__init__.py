"""The supported families, by the `model_type` in config.json."""

from transformers import CONFIG_MAPPING

from npu_engine.config import ModelImpl
from npu_engine.errors import LoadError
from npu_engine.models.config_keys import check_storage
from npu_engine.models.families import (
    bart,
    bert,
    chronos,
    deberta,
    decoder_scores,
    detr,
    distilbert,
    exaone,
    exported,
    gemma,
    gemma_vision,
    gpt2,
    gpt_oss,
    headless,
    idefics,
    llama,
    midm,
    modernbert,
    opt,
    phi,
    qwen,
    qwen_moe,
    qwen_vision,
    roberta,
    rotary_bert,
    sdxl,
    t5,
    time_series,
    traced,
    wav2vec2,
    whisper,
)
from npu_engine.models.family import Family
from npu_engine.weights import pipeline
from npu_engine.weights.checkpoint import Checkpoint

FAMILIES = {
    "bart": bart.BART,
    "bert": bert.BERT,
    "deberta-v2": deberta.DEBERTA_V2,
    "distilbert": distilbert.DISTILBERT,
    "exaone": exaone.EXAONE3,
    "exaone4": exaone.EXAONE4,
    "gemma": gemma.GEMMA,
    "gemma2": gemma.GEMMA2,
    "gemma3_text": gemma.GEMMA3,
    "gpt2": gpt2.GPT2,
    "gpt_oss": gpt_oss.GPT_OSS,
    "gte": rotary_bert.GTE,
    "llama": llama.LLAMA,
    "midm-bitext-S": midm.MIDM,
    "mistral": llama.MISTRAL,
    "modernbert": modernbert.MODERNBERT,
    "mpnet": roberta.MPNET,
    "nomic_bert": rotary_bert.NOMIC_BERT,
    "opt": opt.OPT,
    "pegasus": bart.PEGASUS,
    "phi": phi.PHI,
    "phi3": phi.PHI3,
    "qwen2": qwen.QWEN2,
    "qwen2_moe": qwen_moe.QWEN2_MOE,
    "qwen3": qwen.QWEN3,
    "qwen3_moe": qwen_moe.QWEN3_MOE,
    "roberta": roberta.ROBERTA,
    pipeline.MODEL_TYPE: sdxl.SDXL,
    "t5": t5.T5,
    "wav2vec2": wav2vec2.WAV2VEC2,
    "whisper": whisper.WHISPER,
    "xlm-roberta": roberta.ROBERTA,
    "time_series_transformer": time_series.TIME_SERIES,
    "gemma3": gemma_vision.GEMMA3,
    "colpali": headless.COLPALI,
    "paligemma": gemma_vision.PALIGEMMA,
    **dict.fromkeys(("idefics3", "smolvlm"), idefics.IDEFICS3),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl"), qwen_vision.QWEN2_VL),
    **dict.fromkeys(("audio-spectrogram-transformer", "clip", "resnet", "vit"), exported.EXPORTED),
    **dict.fromkeys(("detr", "grounding-dino"), detr.DETECTOR),
    **dict.fromkeys(("dpt", "depth_anything"), exported.DEPTH),
}


def family_of(checkpoint: Checkpoint, model_impl: ModelImpl = "auto") -> Family:
    with checkpoint.reading("config.json"):
        model_type, architecture = (
            checkpoint.raw_config.get("model_type", ""),
            checkpoint.architecture,
        )
        family = None if model_impl == "transformers" else FAMILIES.get(model_type)
    family = family or _traced_family(checkpoint, model_type, model_impl)
    if family is t5.T5 and architecture in chronos.CHRONOS_BOLT.architectures:
        family = chronos.CHRONOS_BOLT
    if family is t5.T5 and (checkpoint.has_modules or architecture.endswith("EncoderModel")):
        family = t5.T5_ENCODER
    if family.pipeline == "generate" and architecture.endswith(bert.SEQUENCE):
        family = decoder_scores.with_labels(family)
    is_bare = architecture.endswith("Model") and not architecture.endswith(family.architectures)
    if is_bare and not checkpoint.has_modules and _may_be_headless(family):
        family = headless.headless(family)
    # sentence-transformers takes any architecture's hidden states.
    endings = (*family.architectures, *(["Model"] if checkpoint.has_modules else []))
    if architecture and not architecture.endswith(endings):
        raise LoadError(
            f"{checkpoint.name} has the unsupported architecture {architecture!r}; "
            f"use one whose name ends in {' or '.join(family.architectures)}."
        )
    check_storage(checkpoint)
    return family


def _may_be_headless(family: Family) -> bool:
    return family.pipeline.startswith("generate") or family in (bart.BART, bart.PEGASUS)


def _traced_family(checkpoint: Checkpoint, model_type: str, model_impl: ModelImpl) -> Family:
    name, config = f"{checkpoint.name} ({model_type!r:.100})", checkpoint.raw_config
    if model_type not in CONFIG_MAPPING:
        raise LoadError(
            f"{name} is of a type that transformers does not know, and a model's own code is never "
            "run; upgrade transformers, or use a copy that was converted for it."
        )
    architecture = checkpoint.architecture
    is_decoder = not architecture or architecture.endswith(traced.TRACED.architectures)
    is_decoder |= architecture.endswith("Model") and bool(traced.with_images(checkpoint).vision)
    if not is_decoder or checkpoint.has_modules or config.get("is_encoder_decoder"):
        raise LoadError(
            f"{name} has the unsupported architecture {architecture!r:.100}, and only decoders "
            "that write text are compiled from transformers; docs/models.md lists the others."
        )
    if model_impl == "native":
        raise LoadError(f"{name} has no hand-written family; use --model-impl auto.")
    return traced.with_images(checkpoint)

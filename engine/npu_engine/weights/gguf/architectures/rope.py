"""transformers' `rope_parameters`, from a file's keys and its tensors of factors."""

from npu_engine.weights.gguf.architectures.model import GgufModel
from npu_engine.weights.gguf.names import Config

DEFAULT_THETA = 10_000.0
_FACTOR, _TYPE, _GAIN = "rope.scaling.factor", "rope.scaling.type", "rope.scaling.attn_factor"
_FIRST_CONTEXT = "rope.scaling.original_context_length"


def plain_rope(theta: float) -> Config:
    return {"rope_type": "default", "rope_theta": theta}


def share_of(rotated: int, head_dim: int) -> float:
    """transformers multiplies by it and rounds down, which must give `rotated` again."""
    share = rotated / head_dim
    return share if int(share * head_dim) == rotated else (rotated + 0.5) / head_dim


def rope_parameters(model: GgufModel, head_dim: int, *, may_be_partial: bool = False) -> Config:
    keys = model.keys
    parameters = plain_rope(keys.positive("rope.freq_base", DEFAULT_THETA))
    rotated = keys.size("rope.dimension_count", head_dim)
    if rotated != head_dim:
        if not may_be_partial or rotated > head_dim:
            raise keys.unsupported("rope.dimension_count")
        parameters["partial_rotary_factor"] = share_of(rotated, head_dim)
    parameters |= _by_factors(model, rotated // 2) or _scaling(model)
    keys.allow(_GAIN, 1)
    keys.ignore(_FIRST_CONTEXT, "rope.scaling.finetuned")
    return parameters


def _by_factors(model: GgufModel, count: int) -> Config:
    """Llama 3's scaling is stored as a divisor for each frequency, which LongRoPE can express."""
    keys, context = model.keys, model.keys.size("context_length")
    if "rope_freqs.weight" in model.tensors:
        short = long = model.take_factors("rope_freqs.weight", count)
        first_context = context
    elif "rope_factors_long.weight" in model.tensors:
        short = model.take_factors("rope_factors_short.weight", count)
        long = model.take_factors("rope_factors_long.weight", count)
        first_context = keys.size(_FIRST_CONTEXT)
    else:
        return {}
    keys.allow(_TYPE, "none", "longrope")
    keys.allow(_FACTOR, 0, 1)
    return {
        "rope_type": "longrope",
        "short_factor": short,
        "long_factor": long,
        "factor": context / first_context,
        "attention_factor": keys.positive(_GAIN, 1.0),
        "original_max_position_embeddings": first_context,
    }


def _scaling(model: GgufModel) -> Config:
    keys = model.keys
    kind = keys.get(_TYPE, str, "linear")
    if kind not in ("none", "linear", "yarn"):
        raise keys.unsupported(_TYPE)
    factor = keys.get(_FACTOR, float, keys.get("rope.scale_linear", float, 0.0)) or 1.0
    if factor < 0:
        raise keys.invalid(_FACTOR, f"is {factor}")
    if kind == "none" or (kind == "linear" and factor == 1):
        return {}
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    keys.allow("rope.scaling.yarn_ext_factor", 1)
    parameters = {
        "rope_type": kind,
        "factor": factor,
        "original_max_position_embeddings": keys.size(_FIRST_CONTEXT, keys.size("context_length")),
        "beta_fast": keys.positive("rope.scaling.yarn_beta_fast", 32.0),
        "beta_slow": keys.positive("rope.scaling.yarn_beta_slow", 1.0),
        "truncate": keys.get("rope.scaling.yarn_truncate", bool, True),
    }
    if "rope.scaling.yarn_attn_factor" in keys:
        parameters["attention_factor"] = keys.positive("rope.scaling.yarn_attn_factor")
    if multiplier := keys.get("rope.scaling.yarn_log_multiplier", float, 0.0):
        parameters |= {"mscale": 1.0, "mscale_all_dim": multiplier}
    return parameters

"""Rotary frequencies for a config, under any of transformers' scalings."""

import torch
from transformers import PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from npu_engine.errors import LoadError
from npu_engine.models.spec import Rope


def rope_for(config: PreTrainedConfig, head_dim: int, context: int) -> Rope:
    """A scaling that depends on length is fixed at `context`, so that cached keys stay valid."""
    parameters = config.rope_parameters
    kind = parameters["rope_type"]
    if kind == "default":
        return Rope(1.0 / parameters["rope_theta"] ** (torch.arange(0, head_dim, 2) / head_dim))
    if kind not in ROPE_INIT_FUNCTIONS:
        known = ", ".join(ROPE_INIT_FUNCTIONS)
        raise LoadError(f"The RoPE scaling {kind!r} is not supported; use one of {known}.")
    frequencies, gain = ROPE_INIT_FUNCTIONS[kind](config, seq_len=context)
    return Rope(frequencies.float(), float(gain))

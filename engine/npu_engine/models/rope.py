"""Rotary frequencies for a config, under any of transformers' scalings."""

import torch
from transformers import PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from npu_engine.errors import LoadError
from npu_engine.models.config_keys import unsupported
from npu_engine.models.spec import Rope


def plain_rope(theta: float, dimensions: int) -> Rope:
    return Rope(1.0 / theta ** (torch.arange(0, dimensions, 2) / dimensions))


def rope_for(
    config: PreTrainedConfig, head_dim: int, context: int, layer_type: str, partial_rotary: bool
) -> Rope:
    """A scaling that depends on length is fixed at `context`, so that cached keys stay valid.

    `partial_rotary` says that the family can leave a part of each head unrotated.
    """
    by_type = layer_type in config.rope_parameters
    parameters = config.rope_parameters[layer_type] if by_type else config.rope_parameters
    kind = parameters["rope_type"]
    share = parameters.get("partial_rotary_factor", 1)
    if share != 1 and not partial_rotary and kind != "proportional":
        raise unsupported("partial_rotary_factor", share)
    if kind == "default":
        return plain_rope(parameters["rope_theta"], int(head_dim * share))
    if kind not in ROPE_INIT_FUNCTIONS:
        known = ", ".join(ROPE_INIT_FUNCTIONS)
        raise LoadError(f"The RoPE scaling {kind!r} is not supported; use one of {known}.")
    frequencies, gain = ROPE_INIT_FUNCTIONS[kind](
        config, seq_len=context, layer_type=layer_type if by_type else None
    )
    return Rope(frequencies.float(), float(gain))

"""Which format each of a network's matrices is stored in."""

import re

from npu_engine.device.formats import WeightFormat
from npu_engine.models.decoder import Decoder
from npu_engine.models.feed_forward import ExpertStack
from npu_engine.models.layers import Embedding, Linear
from npu_engine.models.stack import Network, Stack
from npu_engine.models.towers.lowering import DeviceLinear

_IN_A_LAYER = re.compile(r"(?:body\.layers|module\.\D+)\.(\d+)\.")


def matrix_formats(network: Network, weight_format: WeightFormat) -> dict[str, WeightFormat]:
    """By parameter name. What is left out is not a matrix."""
    return {
        f"{name}.weight": _format_of(name, network, weight_format)
        for name, module in network.named_modules()
        if isinstance(module, Linear | Embedding | ExpertStack | DeviceLinear)
    }


def _format_of(module: str, network: Network, usual: WeightFormat) -> WeightFormat:
    head = network.spec.head if isinstance(network, Decoder) else None
    if head and head.float32 and module == ("embed.table" if head.tied else "head.logits"):
        return "float32"
    # These are small, or a step reads only a few rows of them, so their width costs no time.
    is_cheap = module.endswith(
        ("embed.positions", "embed.types", "embed.values")
    ) or module.startswith("readout.")
    if is_cheap or getattr(network.get_submodule(module), "keeps_float32", False):
        return "float32"
    return "int8" if usual == "int4" and _is_sensitive(module, network) else usual


def _is_sensitive(module: str, network: Network) -> bool:
    """Whether int4 would cost much accuracy for the bytes that it saves."""
    if not (numbered := _IN_A_LAYER.match(module)):
        return True
    # Early down projections write the few huge activations that all later layers rely on.
    assert isinstance(network, Stack)
    is_early = int(numbered[1]) < len(network.spec.layers or network.layers) / 3
    is_down = module.endswith((".down", ".down_proj"))
    return module.endswith(("value", "v_proj", "shared_gate")) or (is_early and is_down)

"""Which format each of a network's matrices is stored in."""

import re
from collections.abc import Mapping

from npu_engine.config import ModelConfig
from npu_engine.device.formats import WeightFormat, code_bits
from npu_engine.models.decoder import Decoder
from npu_engine.models.feed_forward import ExpertStack
from npu_engine.models.layers import Embedding, Linear
from npu_engine.models.parameters import StoredFormat
from npu_engine.models.stack import Network, Stack
from npu_engine.models.towers.lowering import DeviceConvolution, DeviceLinear
from npu_engine.weights.schemes.scheme import Scheme

_IN_A_LAYER = re.compile(r"(?:body\.layers|module\.\D+)\.(\d+)\.")


def matrix_formats(
    network: Network, config: ModelConfig, stored: Mapping[str, StoredFormat]
) -> dict[str, str]:
    """By parameter name. What is left out is not a matrix.

    A quantized one stays as it is, unless the settings ask for float32 or for fewer bits.
    """
    formats: dict[str, str] = {}
    for name, module in network.named_modules():
        if isinstance(
            module, DeviceConvolution
        ):  # They are small, so quantizing would save little.
            formats[f"{name}.weight"] = config.float_format
        elif isinstance(module, Linear | Embedding | ExpertStack | DeviceLinear):
            asked = _format_of(name, network, config.weight_format)
            own = stored[f"{name}.weight"].native if f"{name}.weight" in stored else None
            keeps = own and asked != "float32" and code_bits(own) <= code_bits(asked)
            formats[f"{name}.weight"] = own if own and keeps else asked
    return formats


def expected_formats(network: Network, scheme: Scheme | None) -> dict[str, StoredFormat]:
    """A guess from the config alone: tools quantize the layers, and leave the rest."""
    if scheme is None:
        return {}
    usual = StoredFormat(scheme.label, scheme.usual_format.name if scheme.usual_format else None)
    kinds = ExpertStack if scheme.only_experts else ExpertStack | Linear
    return {
        f"{name}.weight": usual
        for name, module in network.named_modules()
        if isinstance(module, kinds) and _IN_A_LAYER.match(name.removeprefix("encoder."))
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

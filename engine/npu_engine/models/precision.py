"""Which format each of a network's matrices is stored in."""

from npu_engine.device.formats import WeightFormat
from npu_engine.models.feed_forward import ExpertStack
from npu_engine.models.layers import Embedding, Linear
from npu_engine.models.spec import ModelSpec
from npu_engine.models.stack import Network
from npu_engine.models.towers.lowering import DeviceLinear


def matrix_formats(network: Network, weight_format: WeightFormat) -> dict[str, WeightFormat]:
    """By parameter name. What is left out is not a matrix."""
    return {
        f"{name}.weight": _format_of(name, network.spec, weight_format)
        for name, module in network.named_modules()
        if isinstance(module, Linear | Embedding | ExpertStack | DeviceLinear)
    }


def _format_of(module: str, spec: ModelSpec, usual: WeightFormat) -> WeightFormat:
    is_head = module == "head.logits" or (module == "embed.table" and spec.tied_head)
    # These are small, or a step reads only a few rows of them, so their width costs no time.
    is_cheap = module.endswith(
        ("embed.positions", "embed.types", "embed.values")
    ) or module.startswith("readout.")
    if is_cheap or (is_head and spec.float32_head):
        return "float32"
    return "int8" if usual == "int4" and _is_sensitive(module, len(spec.layers)) else usual


def _is_sensitive(module: str, layers: int) -> bool:
    """Whether int4 would cost much accuracy for the bytes that it saves."""
    if not module.startswith("body.layers."):
        return True
    # Early down projections write the few huge activations that all later layers rely on.
    is_early = int(module.split(".")[2]) < layers / 3
    return module.endswith(("value", "shared_gate")) or (is_early and module.endswith(".down"))

"""Which format each of a decoder's matrices is stored in."""

from npu_engine.device.formats import WeightFormat
from npu_engine.models.decoder import Decoder
from npu_engine.models.layers import Embedding, Linear


def matrix_formats(decoder: Decoder, weight_format: WeightFormat) -> dict[str, WeightFormat]:
    """By parameter name. What is left out is not a matrix."""
    return {
        f"{name}.weight": "int8"
        if weight_format == "int4" and _is_sensitive(name, decoder.spec.layers)
        else weight_format
        for name, module in decoder.named_modules()
        if isinstance(module, Linear | Embedding)
    }


def _is_sensitive(module: str, layers: int) -> bool:
    """Whether int4 would cost much accuracy for the bytes that it saves."""
    if not module.startswith("body.layers."):
        return True
    # Early down projections write the few huge activations that all later layers rely on.
    is_early = int(module.split(".")[2]) < layers / 3
    return module.endswith("value") or (is_early and module.endswith("mlp.down"))

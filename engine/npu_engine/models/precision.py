"""Which format each of a decoder's matrices is stored in."""

from torch import nn

from npu_engine.device.formats import WeightFormat
from npu_engine.models.layers import Embedding, Linear

# Under int4 these stay int8: they cost the most accuracy for their size.
_SENSITIVE = ("table", "logits", "value")


def matrix_formats(model: nn.Module, weight_format: WeightFormat) -> dict[str, WeightFormat]:
    """By parameter name. What is left out is not a matrix."""
    return {
        f"{name}.weight": "int8"
        if weight_format == "int4" and name.endswith(_SENSITIVE)
        else weight_format
        for name, module in model.named_modules()
        if isinstance(module, Linear | Embedding)
    }

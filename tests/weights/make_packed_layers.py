"""Writes fixtures/packed-layers.safetensors with AutoAWQ 0.2.9's and AutoGPTQ 0.7.1's own code.

Neither installs beside today's transformers, so unpack them, and name their packages' folders:

    python -m tests.weights.make_packed_layers DIR/awq DIR/auto_gptq
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock, patch

import torch
from safetensors.torch import save_file

GPTQ = {
    "gptq": {"bits": 4, "group_size": 64, "sym": True},
    "gptq-asymmetric": {"bits": 4, "group_size": 32, "sym": False},
    "gptq-by-row": {"bits": 4, "group_size": -1, "sym": True, "desc_act": True},
    "gptq-2-bits": {"bits": 2, "group_size": 64, "sym": True},
    "gptq-3-bits": {"bits": 3, "group_size": 32, "sym": False},
    "gptq-8-bits": {"bits": 8, "group_size": 128, "sym": True},
    "gptq-reordered": {"bits": 4, "group_size": 32, "sym": True, "desc_act": True},
}


def expose(awq, auto_gptq):
    """Their packages' own `__init__` files import what no longer exists."""
    packages = [awq, awq / "modules/linear", auto_gptq, auto_gptq / "nn_modules"]
    for folder in [*packages, auto_gptq / "quantization"]:
        root = awq if folder.is_relative_to(awq) else auto_gptq
        name = ".".join(folder.relative_to(root.parent).parts)
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
    sys.modules["awq.modules.linear"].__getattr__ = lambda _: None
    for name in ("awq.quantize.scale", "awq.utils.calib_data"):
        sys.modules[name] = MagicMock()


def with_awq(linear, group_size):
    quantizer = import_module("awq.quantize.quantizer").AwqQuantizer
    settings = SimpleNamespace(group_size=group_size, zero_point=True, w_bit=4)
    linear.half()
    linear.weight.data, scales, zeros = quantizer.pseudo_quantize_tensor(
        settings, linear.weight.data
    )
    layer = import_module("awq.modules.linear.gemm").WQLinear_GEMM
    return layer.from_linear(
        linear, 4, group_size, False, scales.T.contiguous(), zeros.T.contiguous()
    )


def with_gptq(linear, bits, group_size, sym, desc_act=False):
    gptq = import_module("auto_gptq.quantization.gptq").GPTQ(linear)
    gptq.quantizer.configure(bits, perchannel=True, sym=sym, mse=False)
    gptq.add_batch(torch.randn(512, linear.in_features) * torch.rand(linear.in_features), None)
    with patch("torch.cuda.synchronize"):
        found = gptq.fasterquant(group_size=group_size, actorder=desc_act)
    kind = import_module("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
    layer = kind(bits, group_size, linear.in_features, linear.out_features, False)
    layer.pack(linear.half(), *found)
    return layer


def main():
    expose(*map(Path, sys.argv[1:]))
    torch.manual_seed(0)
    configs = {name: {"quant_method": "gptq", **each} for name, each in GPTQ.items()}
    configs["awq"] = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"}
    tensors = {}
    for name in configs:
        linear = torch.nn.Linear(128, 32, bias=False).requires_grad_(False)
        linear.weight.normal_(std=0.14)
        layer = with_gptq(linear, **GPTQ[name]) if name in GPTQ else with_awq(linear, 64)
        applied = layer(torch.eye(128).half()[None])[0].T
        for part, tensor in (layer.state_dict() | {"applied": applied}).items():
            tensors[f"{name}/{part}"] = tensor.contiguous()
    path = Path(__file__).parent / "fixtures/packed-layers.safetensors"
    save_file(tensors, path, {name: json.dumps(each) for name, each in configs.items()})


if __name__ == "__main__":
    main()

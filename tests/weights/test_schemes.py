"""Quantized safetensors, written and read back by each format's own tools."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors import quantization as ct
from compressed_tensors.quantization.utils import (
    calculate_qparams,
    generate_gparam,
    is_module_quantized,
)
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

from npu_engine import Engine, LoadError, ModelConfig, plan
from npu_engine.device.quantized import widen
from npu_engine.loading.builders import build_model
from npu_engine.loading.source import ModelSource
from tests.support.checkpoints import edit_json, save_checkpoint
from tests.support.oracle import load_oracle, logprob_errors, random_prompt

PACKED_LAYERS = Path(__file__).parent / "fixtures/packed-layers.safetensors"
DOWN, OURS = "model.layers.0.mlp.down_proj", "body.layers.0.mlp.down.weight"
SIZES = {"hidden_size": 32, "intermediate_size": 128, "num_attention_heads": 2, "head_dim": 32}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("plain"), **SIZES)


def with_layer(plain, folder, parts, settings):
    """The checkpoint, with its first down projection stored as `parts`."""
    shutil.copytree(plain, folder, dirs_exist_ok=True)
    tensors = load_file(plain / "model.safetensors")
    del tensors[f"{DOWN}.weight"]
    tensors |= {f"{DOWN}.{name}": part.contiguous() for name, part in parts.items()}
    save_file(tensors, folder / "model.safetensors")
    edit_json(folder / "config.json", quantization_config=settings)
    return folder


def packed_layer(name):
    with safe_open(PACKED_LAYERS, "pt") as file:
        keys = [key for key in file.keys() if key.startswith(f"{name}/")]  # noqa: SIM118
        parts = {key.split("/")[1]: file.get_tensor(key) for key in keys}
        return parts, json.loads(file.metadata()[name]), parts.pop("applied")


def read_layer(folder, **settings):
    """The format that it runs in, and its weights."""
    compiled = build_model(ModelSource(ModelConfig(folder, **settings))).compiled
    compiled.find_formats()
    return compiled.formats[OURS], widen(compiled.read(OURS))


@pytest.mark.parametrize(
    ("name", "runs_as"),
    [
        ("awq", "uint4/float16"),
        ("gptq", "uint4b8/float16"),
        ("gptq-asymmetric", "uint4/float16"),
        ("gptq-by-row", "uint4b8/float16"),
        ("gptq-2-bits", "uint4b8/float16"),
        ("gptq-3-bits", "uint4/float16"),
        ("gptq-8-bits", "int8/float16"),
        ("gptq-reordered", "bfloat16"),
    ],
)
def test_awq_and_gptq_weights_are_those_that_their_tools_apply(
    plain, tmp_path, caplog, name, runs_as
):
    parts, settings, applied = packed_layer(name)
    folder = with_layer(plain, tmp_path, parts, settings)
    found, weights = read_layer(folder)
    assert found == runs_as
    assert ("1 matrices of GPTQ are widened to bfloat16" in caplog.text) == (found == "bfloat16")
    _, exact = read_layer(folder, dtype="float32")
    assert torch.equal(exact.half(), applied)  # The tools round each product to float16.
    assert torch.equal(weights, exact.bfloat16().float() if found == "bfloat16" else exact)


def test_the_second_gptq_format_stores_zero_points_as_they_are(plain, tmp_path):
    parts, settings, applied = packed_layer("gptq")
    parts["qzeros"] += 0x11111111
    with pytest.raises(LoadError, match="zero points are not symmetric"):
        read_layer(with_layer(plain, tmp_path, parts, settings))
    with_layer(plain, tmp_path, parts, settings | {"checkpoint_format": "gptq_v2"})
    assert torch.equal(read_layer(tmp_path)[1].half(), applied)


def test_autogptqs_blank_bias_is_passed_over(plain, tmp_path):
    parts, settings, _ = packed_layer("gptq")
    read_layer(with_layer(plain, tmp_path, parts | {"bias": torch.zeros(32)}, settings))
    with pytest.raises(LoadError, match=f"holds the tensor '{DOWN}.bias'"):
        read_layer(with_layer(plain, tmp_path, parts | {"bias": torch.ones(32)}, settings))


def compress(plain, folder, **weights):
    """Rounds every layer with compressed-tensors, and gives the model that it decompresses."""
    model = AutoModelForCausalLM.from_pretrained(plain, dtype=torch.bfloat16)
    args = ct.QuantizationArgs(**weights)
    group = ct.QuantizationScheme(targets=["Linear"], weights=args)
    config = ct.QuantizationConfig(config_groups={"all": group}, ignore=["lm_head"])
    ct.apply_quantization_config(model, config)
    for layer in filter(is_module_quantized, model.modules()):
        weight, (rows, groups) = layer.weight.data, torch.atleast_2d(layer.weight_scale).shape
        tiles = weight.view(rows, len(weight) // rows, groups, -1)
        low, high = tiles.amin((1, 3)), tiles.amax((1, 3))
        if hasattr(layer, "weight_global_scale"):
            layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
        found = calculate_qparams(low, high, args, getattr(layer, "weight_global_scale", None))
        for name, values in zip(("weight_scale", "weight_zero_point"), found, strict=True):
            if (target := getattr(layer, name, None)) is not None:
                target.data.copy_(values.view(target.shape))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    shutil.copytree(plain, folder, dirs_exist_ok=True)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return model


def grouped(size, **others):
    return {"strategy": "group", "group_size": size, **others}


FP4 = {"num_bits": 4, "type": "float"}


@pytest.mark.parametrize(
    ("weights", "runs_as"),
    [
        (grouped(32, num_bits=4), "uint4b8/bfloat16"),
        (grouped(32, num_bits=4, symmetric=False), "uint4/bfloat16"),
        (grouped(32, num_bits=3, symmetric=False), "uint4/bfloat16"),
        (grouped(32, num_bits=6), "int8/bfloat16"),
        (grouped(16, num_bits=4), "bfloat16"),
        ({"strategy": "channel", "num_bits": 8}, "int8/bfloat16"),
        ({"strategy": "channel", "num_bits": 8, "symmetric": False}, "bfloat16"),
        ({"strategy": "tensor", "type": "float"}, "fp8/bfloat16"),
        ({"strategy": "channel", "type": "float"}, "fp8/bfloat16"),
        ({"strategy": "block", "block_structure": [16, 32], "type": "float"}, "fp8/bfloat16"),
        (grouped(32, type="float", scale_dtype=torch.uint8), "fp8/bfloat16"),
        (grouped(32, **FP4, scale_dtype=torch.uint8), "MXFP4"),
        (grouped(16, **FP4, strategy="tensor_group", scale_dtype=torch.float8_e4m3fn), "bfloat16"),
    ],
)
def test_compressed_tensors_are_what_their_library_decompresses(plain, tmp_path, weights, runs_as):
    theirs = compress(plain, tmp_path, **weights).get_submodule(DOWN).weight
    found, ours = read_layer(tmp_path)
    assert found == runs_as
    assert torch.equal(ours.bfloat16(), theirs)  # It rounds each product to bfloat16.


def test_fp8_blocks_are_what_transformers_dequantizes(plain, tmp_path):
    settings = {"quant_method": "fp8", "weight_block_size": [16, 64]}
    quantizer = SimpleNamespace(quantization_config=FineGrainedFP8Config(**settings))
    parts = Fp8Quantize(quantizer).convert({"x.weight": [torch.randn(32, 128)]})
    parts = {name.removeprefix("x."): part for name, part in parts.items()}
    theirs = Fp8Dequantize(quantizer)._dequantize_one(*parts.values(), torch.float32)
    found, ours = read_layer(with_layer(plain, tmp_path, parts, settings))
    assert found == "fp8/float32"
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("model_impl", ["native", "transformers"])
def test_a_quantized_model_is_served_with_its_own_values(plain, tmp_path, model_impl):
    folder, exact = tmp_path / "packed", shutil.copytree(plain, tmp_path / "exact")
    model = compress(plain, folder, **grouped(32, num_bits=4, symmetric=False))
    kept = {n: model.state_dict()[n] for n in load_file(plain / "model.safetensors")}
    save_file(kept, exact / "model.safetensors", {"format": "pt"})
    config, prompt = ModelConfig(folder, max_num_seqs=1, model_impl=model_impl), random_prompt(60)
    with Engine(config) as engine:
        assert max(logprob_errors(engine, load_oracle(exact), prompt)) < 0.02
        assert min(logprob_errors(engine, load_oracle(plain), prompt)) > 0.04
        weights = engine.plans[str(folder)].memory["weights"]
    (folder / "model.safetensors").unlink()
    assert (
        plan(config)[0].memory["weights"] == weights < plan(ModelConfig(plain))[0].memory["weights"]
    )


def test_quantization_rounds_again_only_to_save_bits(plain, tmp_path, caplog):
    with_layer(plain, tmp_path, *packed_layer("gptq")[:2])
    assert read_layer(tmp_path, quantization="int8")[0] == "uint4b8/float16"
    assert not caplog.text
    compress(plain, tmp_path, strategy="channel", num_bits=8)
    read_layer(tmp_path, quantization="int4")
    assert "compressed-tensors are rounded again to int4" in caplog.text


@pytest.mark.parametrize(
    ("name", "parts", "settings", "message"),
    [
        ("awq", {"scales": lambda x: x[:1]}, {}, "zero points are torch.int32 .2, 4."),
        ("awq", {"qweight": lambda x: x[:-1]}, {}, r"is torch.float32 \[32, 127\]"),
        ("awq", {"qweight": lambda x: x.long()}, {}, "codes are torch.int64"),
        ("awq", {"qzeros": None}, {}, "zero_points are missing"),
        ("awq", {"scales": None}, {}, f"lacks the tensor {DOWN}.weight"),
        ("awq", {"scales": lambda x: x / 0}, {}, "a scale is not finite"),
        ("awq", {}, {"group_size": 32}, "do not fit the size of group"),
        ("awq", {}, {"version": "gemv"}, "version = 'gemv'"),
        ("gptq", {"g_idx": lambda x: x + 1}, {}, "g_idx does not fit"),
        ("gptq", {"scales": lambda x: x[0]}, {}, f"Cannot use {DOWN}.qweight"),
        ("gptq", {}, {"bits": 8}, "zero points have 4 bits"),
        ("gptq", {}, {"checkpoint_format": "marlin"}, "checkpoint_format = 'marlin'"),
        ("gptq-reordered", {}, {"desc_act": False}, "g_idx does not fit"),
        ("gptq-reordered", {"g_idx": None}, {}, "has no g_idx"),
        ("gptq-asymmetric", {}, {"sym": True}, "not symmetric"),
        ("gptq", {}, {"quant_method": "bitsandbytes"}, "already quantized .*bitsandbytes"),
    ],
)
def test_what_does_not_fit_together_is_refused(plain, tmp_path, name, parts, settings, message):
    stored, stated, _ = packed_layer(name)
    changed = {n: parts.get(n, torch.clone)(x) for n, x in stored.items() if parts.get(n, True)}
    with pytest.raises(LoadError, match=message):
        read_layer(with_layer(plain, tmp_path, changed, stated | settings))

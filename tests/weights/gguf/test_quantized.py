"""Quantized GGUF files run with their own values."""

import logging

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType
from peft import LoraConfig, get_peft_model
from transformers import AttentionInterface, LlamaConfig, LlamaForCausalLM
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from npu_engine import Engine, ModelConfig, SamplingParams, compile_model, plan
from npu_engine.device.panels import pack
from npu_engine.device.quantized import narrow, widen
from npu_engine.weights.gguf.tensors import to_tensor
from tests.support.oracle import logprob_errors, random_prompt
from tests.weights.gguf.files import open_gguf, rewrite

NATIVE = ["Q8_0", "Q5_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "MXFP4"]
WIDTH = 256
# The first five take the model's width, which blocks of 256 need. Q3_K has no kernel.
TYPES = {
    "blk.0.attn_q": "Q4_K",
    "blk.0.attn_k": "Q5_K",
    "blk.0.attn_v": "Q6_K",
    "blk.0.ffn_gate": "Q3_K",
    "blk.0.ffn_up": "Q8_0",
    "blk.0.attn_output": "Q5_0",
    "blk.0.ffn_down": "IQ4_NL",
    "blk.1.ffn_down": "MXFP4",
}


def random_blocks(name, columns, depth, spread=None):
    """Any bytes that give finite weights. With `spread`, each block's weights are about that."""
    kind, random = GGMLQuantizationType[name], np.random.default_rng(columns + depth)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (4096, size), np.uint8)
    with np.errstate(all="ignore"):
        spreads = np.sqrt(np.square(gguf.dequantize(blocks, kind)).mean(1))
    fits = np.isfinite(spreads) if spread is None else abs(np.log2(spreads / spread + 1e-9)) < 1
    return random.choice(blocks[fits], (columns, depth // weights)).reshape(columns, -1), kind


@pytest.mark.parametrize("name", NATIVE)
def test_values_are_kept_in_little_more_than_the_files_size(name):
    data, kind = random_blocks(name, 64, 512)
    matrix = to_tensor(torch.from_numpy(data), kind, (64, 512))
    assert matrix.format.name == name
    assert torch.equal(widen(matrix), torch.from_numpy(gguf.dequantize(data, kind)))
    assert pack(matrix).nbytes <= 1.06 * data.nbytes


def write_quantized(converted, path):
    """The converter's small Llama, made wide enough for every type."""
    source, tensors = converted / "llama.gguf", {}
    reader = gguf.GGUFReader(source)
    old = reader.fields["llama.embedding_length"].contents()
    for tensor in reader.tensors:
        module = tensor.name.removesuffix(".weight")
        if module.endswith("norm"):
            tensors[tensor.name] = np.ones(WIDTH, np.float32)
        elif tensor.data.ndim == 2:
            columns, depth = tensor.data.shape
            if module.endswith("ffn_down"):
                depth = 32
            elif module.endswith(("ffn_up", "ffn_gate")):
                columns = 32
            writes = module.endswith(("attn_output", "ffn_down"))
            assert (columns if writes else depth) == old
            shape = (WIDTH, depth) if writes else (columns, WIDTH)
            tensors[tensor.name] = random_blocks(TYPES.get(module, "Q4_0"), *shape, spread=0.06)
    keys = {"llama.embedding_length": WIDTH, "llama.feed_forward_length": 32}
    return rewrite(source, path, keys, tensors)


def rounded(x):
    return x.bfloat16().float()


def attend_as_cached(module, query, key, value, *rest, **options):
    return sdpa_attention_forward(module, *map(rounded, (query, key, value)), *rest, **options)


def dequantized(path, rounds_inputs=False):
    checkpoint = open_gguf(path)
    model = LlamaForCausalLM(LlamaConfig(**checkpoint.raw_config)).eval()
    model.load_state_dict({name: widen(checkpoint.load(name)) for name in checkpoint.tensor_files})
    if rounds_inputs:
        AttentionInterface.register("as_cached", attend_as_cached)
        model.set_attn_implementation("as_cached")
    for name, layer in model.named_modules() if rounds_inputs else ():
        if isinstance(layer, torch.nn.Linear):
            weight = checkpoint.load(f"{name}.weight")
            layer.register_forward_pre_hook(lambda _, x, weight=weight: narrow(x[0], weight))
    return model


@pytest.fixture(scope="module")
def quantized(converted, tmp_path_factory):
    return write_quantized(converted, tmp_path_factory.mktemp("quantized") / "m.gguf")


def test_it_is_served_with_adapters_planned_and_compiled(quantized, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    config = ModelConfig(quantized, name="m", enable_lora=True, max_num_seqs=1)
    oracle, prompt = dequantized(quantized, rounds_inputs=True), random_prompt(40)
    params = SamplingParams(max_tokens=8, seed=0, logprobs=2)
    with Engine(config) as engine:
        assert "1 matrices of Q3_K are widened to bfloat16" in caplog.text
        assert "m: Q4_0, " in caplog.text
        assert max(logprob_errors(engine, oracle, prompt)) < 0.02
        expected = engine.generate(prompt, params)
        lora = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
        adapted = get_peft_model(oracle, lora)
        for matrix in (each for each in adapted.parameters() if each.requires_grad):
            matrix.data = rounded(matrix.data)  # As its slots hold them.
        for name, layer in adapted.named_modules():
            if name.endswith(("lora_A.default", "lora_B.default")):
                layer.register_forward_pre_hook(lambda _, x: rounded(x[0]))
        adapted.save_pretrained(tmp_path / "adapter")
        engine.load_adapter("a", tmp_path / "adapter")
        assert max(logprob_errors(engine, adapted, prompt, model="a")) < 0.02
        assert min(logprob_errors(engine, adapted, prompt)) > 0.1
    weights = plan(config)[0].memory["weights"]
    assert weights < 1.15 * quantized.stat().st_size

    compile_model(config, tmp_path / "artifact")
    assert plan(ModelConfig(tmp_path / "artifact"))[0].memory["weights"] == weights
    with Engine(tmp_path / "artifact") as engine:
        assert engine.generate(prompt, params) == expected


def test_float32_gives_the_dequantized_models_answers(quantized):
    with Engine(ModelConfig(quantized, dtype="float32", max_num_seqs=1)) as engine:
        assert max(logprob_errors(engine, dequantized(quantized), random_prompt(40))) < 1e-4

"""Every tensor of a checkpoint is used, known to be unused, or refused by name."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from npu_engine import Engine, LoadError, ModelConfig
from npu_engine.loading.builders import build_model
from npu_engine.loading.source import ModelSource
from tests.support.encoders import save_model
from tests.support.families import FAMILIES, save_family
from tests.support.oracle import load_oracle, logprob_errors, random_prompt
from tests.support.servers import serve_in_thread
from tests.support.vision import save_vision_model

QUERY = "model.layers.0.self_attn.q_proj"
AUTOS = {
    **dict.fromkeys(("bert", "roberta", "distilbert"), "AutoModelForMaskedLM"),
    **dict.fromkeys(("t5", "bart"), "AutoModelForSeq2SeqLM"),
    "wav2vec2": "AutoModelForCTC",
}


def save(folder, kind):
    if kind in AUTOS:
        return save_model(folder, kind, AUTOS[kind])
    return save_family(folder, kind) if kind in FAMILIES else save_vision_model(folder, kind)


def add_tensors(folder, tensors):
    path = folder / "model.safetensors"
    save_file({name: each.clone() for name, each in (load_file(path) | tensors).items()}, path)


def read_a_weight(folder):
    """This is where a load accounts for the tensors, before it compiles anything."""
    compiled = build_model(ModelSource(ModelConfig(folder))).compiled
    return compiled.read(next(iter(compiled.weights)))


def test_fp8_weights_are_multiplied_by_their_scales(tiny, tmp_path):
    packed, plain = (shutil.copytree(tiny, tmp_path / name) for name in ("packed", "plain"))
    stored, exact = {}, {}
    for name, weight in load_file(tiny / "model.safetensors").items():
        if name.endswith("_proj.weight"):
            by_row = weight.float().abs().amax(1, keepdim=True) / 448
            scale = by_row if "mlp" in name else by_row.max()
            stored[name] = (weight.float() / scale).to(torch.float8_e4m3fn)
            stored[f"{name}_scale"] = scale[:, 0] if "down" in name else scale
            stored[name.replace("weight", "input_scale")] = torch.tensor(0.01)
            exact[name] = stored[name].float() * scale
    add_tensors(packed, stored)
    add_tensors(plain, exact)
    (packed / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    oracle, prompt = load_oracle(plain), random_prompt(40)
    with Engine(ModelConfig(packed, dtype="float32", max_num_seqs=1)) as engine:
        assert max(logprob_errors(engine, oracle, prompt)) < 1e-4
        with serve_in_thread(engine) as server:
            body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 0}
            (choice,) = server.http.post("/v1/completions", json=body).json()["choices"]
    best = oracle(torch.tensor([prompt])).logits[0, -1].log_softmax(-1).max().item()
    assert choice["logprobs"]["token_logprobs"] == [pytest.approx(best, abs=1e-4)]


@pytest.mark.parametrize(
    ("dtype", "name", "shape"),
    [
        (torch.float8_e4m3fn, "weight_scale", (4, 3)),
        (torch.float8_e4m3fn, "weight_scale_inv", (2, 1)),
        (torch.float8_e4m3fn, "pre_quant_scale", (72,)),
        (torch.bfloat16, "weight_scale", ()),
    ],
)
def test_any_other_scale_is_refused(tiny, tmp_path, dtype, name, shape):
    folder = shutil.copytree(tiny, tmp_path / "model")
    weight = torch.ones(120, 72).to(dtype)
    add_tensors(folder, {f"{QUERY}.weight": weight, f"{QUERY}.{name}": torch.ones(shape)})
    with pytest.raises(LoadError, match=f"{QUERY}.{name}"):
        Engine(folder)


# A family, tensors that its real checkpoints hold for nothing, and one that would matter.
@pytest.mark.parametrize(
    ("kind", "unused", "unknown"),
    [
        ("llama", ["model.layers.0.self_attn.rotary_emb.inv_freq"], f"{QUERY}.bias"),
        ("qwen2", ["v_head.summary.weight"], "model.layers.0.self_attn.q_norm.weight"),
        ("gemma", [], "model.norm.bias"),
        ("opt", [], "model.decoder.layers.2.fc1.weight"),
        ("qwen3_moe", [], "model.layers.1.mlp.experts.5.up_proj.weight"),
        ("gpt2", ["h.0.attn.bias", "h.0.attn.masked_bias"], "score.weight"),
        (
            "bert",
            ["bert.embeddings.position_ids", "bert.pooler.dense.bias", "cls.seq_relationship.bias"],
            "bert.encoder.layer.0.attention.self.distance_embedding.weight",
        ),
        ("roberta", ["roberta.pooler.dense.weight"], "sparse_linear.weight"),
        (
            "t5",
            ["decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"],
            "encoder.block.1.layer.0.SelfAttention.relative_attention_bias.weight",
        ),
        ("bart", ["model.encoder.version"], "model.encoder.layer_norm.weight"),
        ("wav2vec2", ["quantizer.codevectors"], "wav2vec2.adapter.proj.weight"),
        ("idefics3", [], "model.vision_model.pre_layernorm.weight"),
    ],
)
def test_a_tensor_with_no_place_is_refused(tmp_path, kind, unused, unknown):
    add_tensors(save(tmp_path, kind), dict.fromkeys(unused, torch.ones(3)))
    read_a_weight(tmp_path)
    add_tensors(tmp_path, {unknown: torch.ones(3)})
    with pytest.raises(LoadError, match=f"holds the tensor '{unknown}', which"):
        read_a_weight(tmp_path)


@pytest.mark.parametrize(
    ("kind", "table", "copy"),
    [
        ("qwen3", "model.embed_tokens.weight", "lm_head.weight"),
        ("distilbert", "distilbert.embeddings.word_embeddings.weight", "vocab_projector.weight"),
        ("t5", "shared.weight", "decoder.embed_tokens.weight"),
        ("bart", "model.shared.weight", "lm_head.weight"),
        ("paligemma", "language_model.model.embed_tokens.weight", "language_model.lm_head.weight"),
    ],
)
def test_a_tied_copy_must_equal_the_table(tmp_path, kind, table, copy):
    values = load_file(save(tmp_path, kind) / "model.safetensors")[table]
    add_tensors(tmp_path, {copy: values})
    read_a_weight(tmp_path)
    add_tensors(tmp_path, {copy: -values})
    with pytest.raises(LoadError, match=r"differs from .*tie_word_embeddings") as refusal:
        read_a_weight(tmp_path)
    assert copy in str(refusal.value)


def test_a_whole_file_wins_over_shards_left_beside_it(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    stale = {name: -each for name, each in load_file(folder / "model.safetensors").items()}
    save_file(stale, folder / "stale.safetensors")
    index = {"metadata": {}, "weight_map": dict.fromkeys(stale, "stale.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    theirs = load_oracle(folder).get_input_embeddings().weight
    assert torch.equal(read_a_weight(folder).float(), theirs)

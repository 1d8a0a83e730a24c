import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from npu_engine import Engine, LoadError, ModelConfig, SamplingParams
from npu_engine.device import host
from tests.support.checkpoints import edit_json


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def configured(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def rewritten(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def without_final_norm(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["model.norm.weight"]
    save_file(tensors, folder / "model.safetensors")


def pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "is not a folder"),
        (lambda folder: (folder / "config.json").unlink(), "Cannot read config.json"),
        (rewritten("config.json", lambda data: data[:20]), "Cannot read config.json"),
        (rewritten("config.json", lambda data: b"[1]"), "Cannot read config.json"),
        (configured(model_type="mamba"), "LlamaForCausalLM is not a model of type mamba"),
        (configured(model_type="unheard_of"), "transformers does not know"),
        (configured(architectures=["LlamaForQuestionAnswering"]), "unsupported architecture"),
        (configured(hidden_size="wide"), "Cannot read config.json"),
        (configured(num_key_value_heads=0), "config.json"),
        (configured(num_key_value_heads=4), "config.json"),
        (configured(num_hidden_layers=10**9), "config.json"),
        (configured(max_position_embeddings=0), "config.json"),
        (configured(hidden_act="mish"), "activation 'mish' is not supported"),
        (configured(rope_parameters={"rope_type": "spiral", "rope_theta": 1e4}), "'spiral'"),
        (configured(quantization_config={"quant_method": "hqq"}), "already quantized"),
        (configured(intermediate_size=64), r"gate_proj.weight .* \[106, 72\].* \[64, 72\]"),
        (without_final_norm, "lacks the tensor model.norm.weight"),
        (pickled, "pickled weights are never loaded"),
        (rewritten("model.safetensors", lambda data: data[:-9]), "Cannot read model.safetensors"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "Cannot read the tokenizer"),
    ],
)
def test_a_bad_checkpoint_is_refused_in_one_line(folder, damage, message):
    damage(folder)
    with pytest.raises(LoadError, match=message) as refusal:
        Engine(folder)
    assert "\n" not in str(refusal.value)


def test_a_config_saved_on_windows_gives_the_same_answer(folder, engine):
    rewritten("config.json", lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))(folder)
    params = SamplingParams(max_tokens=5, seed=0, logprobs=1)
    with Engine(folder) as other:
        assert other.generate("hello", params) == engine.generate("hello", params)


def test_a_models_own_code_never_runs(folder):
    (folder / "custom.py").write_text("raise SystemExit('it ran')")
    edit_json(folder / "config.json", auto_map={"AutoConfig": "custom.Config"})
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "custom.Words"]})
    with Engine(folder) as engine:
        assert engine.generate("hello", SamplingParams(max_tokens=1)).token_ids


@pytest.mark.parametrize(
    ("memory", "settings", "message"),
    [
        (10_000, {}, "does not fit on the host.*a smaller model"),
        (760_000, {}, "does not fit on the host.*try .*--max-num-seqs"),
        (2**30, {"num_kv_blocks": 10**6}, "does not fit on the host.*try --num-kv-blocks"),
    ],
)
def test_too_little_memory_names_the_remedy(tiny, monkeypatch, memory, settings, message):
    monkeypatch.setattr(host, "available_memory", lambda: memory)
    with pytest.raises(LoadError, match=message):
        Engine(ModelConfig(tiny, **settings))


@pytest.mark.parametrize(
    ("settings", "context"),
    [
        ({}, 640),
        ({"max_model_len": 100}, 100),
        ({"max_model_len": 9999}, 640),
        ({"num_kv_blocks": 3}, 96),
    ],
)
def test_the_context_is_the_smallest_of_model_cap_and_pool(tiny, settings, context):
    with Engine(ModelConfig(tiny, **settings)) as engine:
        assert engine.model().max_model_len == context


@pytest.mark.parametrize(
    "settings",
    [{"block_size": 24}, {"max_num_seqs": 0}, {"dtype": "half"}, {"quantization": "awq"}],
)
def test_a_bad_setting_names_its_flag(settings):
    with pytest.raises(LoadError, match="--" + next(iter(settings)).replace("_", "-")):
        ModelConfig("any", **settings)


def test_an_unknown_instruction_set_is_refused(tiny, monkeypatch):
    monkeypatch.setenv("NPUSERVE_ISA", "sve")
    with pytest.raises(LoadError, match=r"set NPUSERVE_ISA to one of .*portable"):
        Engine(tiny)

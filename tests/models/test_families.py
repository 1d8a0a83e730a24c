from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from npu_engine import Engine, ModelConfig, SamplingParams
from npu_engine.device import host
from npu_engine.models.families import FAMILIES as SUPPORTED
from tests.support import encoders, vision, zoo
from tests.support.adapters import adapted_oracle, save_adapter
from tests.support.batches import run_together
from tests.support.checkpoints import edit_json
from tests.support.families import FAMILIES, WITH_EXPERTS, save_family, save_midm_twin
from tests.support.oracle import load_oracle, logprob_errors, random_prompt

# Small enough that a prompt goes round a window's ring of blocks several times.
SMALL = {"block_size": 16, "prefill_chunk_size": 21, "max_num_seqs": 4}
PROMPT = random_prompt(270)
SEEDED = SamplingParams(max_tokens=40, seed=0, ignore_eos=True, logprobs=1)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    return request.param, save_family(tmp_path_factory.mktemp(request.param), request.param)


def test_every_family_is_tested():
    decoders = {kind for kind, _ in FAMILIES.values()} | {"midm-bitext-S"}
    # tests/pipelines makes these by their classes.
    others = {"audio-spectrogram-transformer", "clip", "resnet", "time_series_transformer", "vit"}
    others |= {*zoo.KINDS, "colpali", "stable-diffusion-xl"}  # In tests/zoo.
    with_towers = vision.FAMILIES.keys() - vision.TRACED.keys()
    assert decoders | encoders.SIZES.keys() | with_towers | others == SUPPORTED.keys()


@pytest.mark.parametrize("executor", ["native", "reference"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_logprobs_match_transformers(family, executor, dtype):
    name, folder = family
    tolerance = 1e-4 if dtype == "float32" else 0.05 if name in WITH_EXPERTS else 0.02
    with Engine(ModelConfig(folder, dtype=dtype, **SMALL), executor=executor) as engine:
        assert max(logprob_errors(engine, load_oracle(folder), PROMPT)) < tolerance


def test_an_adapter_matches_peft(family, tmp_path):
    name, folder = family
    targets = {"target_modules": ["q_proj", "v_proj", "o_proj"]} if name in WITH_EXPERTS else {}
    adapter = save_adapter(tmp_path, folder, **targets)
    with Engine(ModelConfig(folder, dtype="float32", enable_lora=True, **SMALL)) as engine:
        engine.load_adapter("tuned", adapter)
        oracle = adapted_oracle(folder, adapter)
        assert max(logprob_errors(engine, oracle, PROMPT, model="tuned")) < 1e-4
        assert logprob_errors(engine, oracle, PROMPT)[0] > 0.01


@pytest.mark.parametrize("quantization", [None, "int4"])
def test_batching_preemption_drafts_and_repeats_change_no_bit(family, quantization):
    def requests(engine):
        prompts = [random_prompt(7, n) * n for n in (1, 2, 3, 9, 20)]
        return [engine.model().request(prompt, replace(SEEDED, top_k=2)) for prompt in prompts]

    config = ModelConfig(family[1], quantization=quantization, **SMALL)
    with Engine(config) as engine:
        alone = [run_together(engine, [request])[0] for request in requests(engine)]
        assert run_together(engine, requests(engine)) == alone
    tight = replace(config, num_kv_blocks=12, prefill_chunk_size=8, speculative_ngram=True)
    with Engine(tight) as engine:
        assert run_together(engine, requests(engine)) == alone
        assert (
            run_together(engine, requests(engine)[:3] + requests(engine)[:1])
            == alone[:3] + alone[:1]
        )
        (stats,) = engine.stats().values()
        assert stats.preemptions > 0


@pytest.mark.parametrize("executor", ["native", "reference"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_midm_and_its_adapters_match_a_twin(tmp_path, executor, dtype, tolerance):
    twin, midm = save_midm_twin(tmp_path)
    tuned = get_peft_model(
        load_oracle(twin), LoraConfig(target_modules=["o_proj"], init_lora_weights=False)
    )
    tuned.save_pretrained(tmp_path / "adapter")
    path = tmp_path / "adapter" / "adapter_model.safetensors"
    renamed = {
        name.replace("model.layers", "transformer.h").replace(
            "self_attn.o_proj", "attn.c_proj"
        ): value
        for name, value in load_file(path).items()
    }
    save_file({name: value.clone() for name, value in renamed.items()}, path)
    with Engine(ModelConfig(midm, dtype=dtype, enable_lora=True), executor=executor) as engine:
        engine.load_adapter("tuned", path.parent)
        assert max(logprob_errors(engine, load_oracle(twin), PROMPT)) < tolerance
        assert max(logprob_errors(engine, tuned.eval(), PROMPT, model="tuned")) < tolerance


def test_mxfp4_experts_load_as_transformers_unpacks_them(tmp_path):
    sizes = {"hidden_size": 96, "intermediate_size": 64}
    packed, plain = (save_family(tmp_path / name, "gpt_oss", **sizes) for name in ("a", "b"))
    tensors = load_file(plain / "model.safetensors")
    stored = {name: tensor.clone() for name, tensor in tensors.items()}
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, depth, columns = stored.pop(name).shape
        blocks = torch.randint(256, (experts, columns, depth // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        tensors[name] = convert_moe_packed_tensors(blocks, scales)
    save_file(stored, packed / "model.safetensors")
    save_file({name: t.clone() for name, t in tensors.items()}, plain / "model.safetensors")
    edit_json(packed / "config.json", quantization_config={"quant_method": "mxfp4"})
    with Engine(ModelConfig(packed, dtype="float32")) as engine:
        assert max(logprob_errors(engine, load_oracle(plain), PROMPT)) < 1e-4


def test_a_sliding_layers_memory_does_not_grow_with_the_sequence(tmp_path, monkeypatch):
    folder = save_family(tmp_path, "mistral", max_position_embeddings=1_000_000)
    monkeypatch.setattr(host, "available_memory", lambda: 20 << 20)
    with Engine(ModelConfig(folder, num_kv_blocks=4, **SMALL)) as engine:
        assert engine.model().max_model_len == 1_000_000
        assert max(logprob_errors(engine, load_oracle(folder), random_prompt(1500))) < 0.02


def test_real_gpt2():
    model = "openai-community/gpt2"
    text = "The lighthouse keeper climbed the stairs each evening, and counted the ships below."
    prompt = AutoTokenizer.from_pretrained(model).encode(text * 2)
    with Engine(model) as engine:
        assert max(logprob_errors(engine, load_oracle(model), prompt, new_tokens=120)) < 0.02

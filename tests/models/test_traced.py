"""Decoders that are compiled from transformers' own modules. `make census` tries every type."""

from dataclasses import replace
from pydoc_data.topics import topics

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from npu_engine import (
    Engine,
    LoadError,
    ModelConfig,
    SamplingParams,
    StructuredOutputs,
    compile_model,
    plan,
)
from npu_engine.compiler.rows import rules
from tests.support.batches import run_together
from tests.support.census import save_decoder
from tests.support.checkpoints import edit_json
from tests.support.oracle import load_oracle, logprob_errors, random_prompt

SAMPLE = (
    *("qwen3_5", "qwen3_5_moe", "qwen4", "gemma4", "lfm2", "granite", "granitemoehybrid"),
    *("smollm3", "ministral3", "mixtral", "olmo2", "deepseek_v3", "nemotron_h"),
)
SMALL = {"max_num_seqs": 2, "prefill_chunk_size": 24}
GREEDY = SamplingParams(max_tokens=20, temperature=0, ignore_eos=True, logprobs=0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folders = {}

    def folder_of(kind):
        if kind not in folders:
            folders[kind] = save_decoder(tmp_path_factory.mktemp(kind), kind)
        return folders[kind]

    return folder_of


@pytest.mark.parametrize("kind", SAMPLE)
def test_logprobs_and_an_adapter_match(saved, kind, tmp_path):
    oracle = load_oracle(saved(kind))
    with Engine(ModelConfig(saved(kind), dtype="float32", enable_lora=True, **SMALL)) as engine:
        assert max(logprob_errors(engine, oracle, random_prompt(50))) < 1e-4
        linears = [n for n, m in oracle.named_modules() if type(m) is torch.nn.Linear]
        targets = [n for n in linears if n.endswith((".o_proj", ".in_proj", "_qkv"))]
        targets = [n for n in targets if "tower" not in n] + ["lm_head"]
        config = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
        adapted = peft.get_peft_model(oracle, config)
        adapted.save_pretrained(tmp_path)
        engine.load_adapter("tuned", tmp_path)
        assert max(logprob_errors(engine, adapted, random_prompt(50), model="tuned")) < 1e-4


@pytest.mark.parametrize(
    ("kind", "settings", "tolerance"),
    [
        ("qwen3_5_moe", {"executor": "reference", "dtype": "float32"}, 1e-4),
        ("nemotron_h", {"npu": "atom", "dtype": "float32", "prefill_chunk_size": 64}, 1e-4),
        ("lfm2", {}, 0.02),
        ("gpt_oss", {"model_impl": "transformers", "dtype": "float32"}, 1e-4),
    ],
)
def test_an_artifact_in_other_forms(saved, tmp_path, kind, settings, tolerance):
    settings = SMALL | settings
    executor = settings.pop("executor", "native")
    compile_model(ModelConfig(saved(kind), **settings), tmp_path)
    with Engine(tmp_path, executor=executor) as engine:
        assert max(logprob_errors(engine, load_oracle(saved(kind)), random_prompt(70))) < tolerance


@pytest.mark.parametrize("quantization", ["int8", "int4"])
def test_a_quantized_artifact_matches_the_hand_written_family(saved, tmp_path, quantization):
    config = ModelConfig(saved("llama"), quantization=quantization, **SMALL)
    compile_model(replace(config, model_impl="transformers"), tmp_path)
    scored = SamplingParams(max_tokens=0, prompt_logprobs=0)
    with Engine(config, tmp_path) as engine:
        native, traced = (
            [
                each.logprob
                for each in engine.generate(random_prompt(50), scored, model=name).prompt_logprobs
            ]
            for name in engine.models
        )
    assert traced == pytest.approx(native, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "quantization"), [("qwen3_5_moe", "int4"), ("gemma4", None), ("mamba2", None)]
)
def test_batching_preemption_drafts_and_the_cache_change_no_bit(saved, kind, quantization):
    # Two letters soon repeat, which gives drafts. The first answer crosses a snapshot's border.
    prompts = [random_prompt(length, length) for length in (230, 300, 30)]
    params = SamplingParams(
        seed=1, logprobs=0, structured_outputs=StructuredOutputs(regex="[xz]{60}")
    )
    shared = {"quantization": quantization, "max_num_seqs": 3}
    with Engine(
        ModelConfig(saved(kind), enable_prefix_caching=False, **shared), threads=1
    ) as engine:
        alone = [engine.generate(prompt, params) for prompt in prompts]
    tight = {"prefill_chunk_size": 13, "num_kv_blocks": 22, "speculative_ngram": True}
    with Engine(ModelConfig(saved(kind), **shared, **tight), threads=2) as engine:
        for _ in range(2):
            requests = [engine.model().request(prompt, params) for prompt in prompts]
            assert run_together(engine, requests) == alone
        (stats,) = engine.stats().values()
    assert 0 < stats.accepted_draft_tokens < stats.drafted_tokens
    assert stats.preemptions


@pytest.mark.parametrize("kind", ["qwen3_5", "lfm2", "gemma4", "mistral"])
def test_a_next_turn_recomputes_little_of_what_it_shares(saved, kind):
    history = random_prompt(600)
    with Engine(ModelConfig(saved(kind), max_num_seqs=4)) as engine:
        engine.generate(history, GREEDY)
        for shared in (600, 511, 300):
            turn = history[:shared] + random_prompt(9, shared)
            (answer,) = run_together(engine, [request := engine.model().request(turn, GREEDY)])
            assert shared - 256 < request.cached_tokens <= shared
            salted = replace(GREEDY, cache_salt=str(shared))
            assert answer == engine.generate(turn, salted)


@pytest.mark.parametrize(("block_size", "blocks"), [(512, 1), (48, 7)])
def test_the_smallest_pool_has_states_for_its_whole_context(saved, block_size, blocks):
    with Engine(
        ModelConfig(saved("mamba2"), block_size=block_size, num_kv_blocks=blocks, **SMALL)
    ) as engine:
        longest = random_prompt(engine.model().max_model_len - GREEDY.max_tokens)
        assert engine.generate(longest, GREEDY).finish_reason == "length"


def test_a_plan_counts_the_states(saved):
    (planned,) = plan(ModelConfig(saved("lfm2"), npu="atom"))
    assert planned.fits
    assert planned.memory["states"] > 0 < planned.memory["layers"]


def test_attention_over_an_indexers_picks_is_served_only_while_it_picks_all(tmp_path):
    (planned,) = plan(ModelConfig(save_decoder(tmp_path, "qwen4", indexer_budget=64)))
    assert planned.max_model_len == 64


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ("bloom", {}, "attention without transformers' interface"),
        ("mamba", {}, "matrix outside a linear layer"),
        ("zaya", {}, "kind of state"),
        ("doge", {}, "bias of its own"),
        ("granite", {"model_impl": "native"}, "no hand-written family"),
    ],
)
def test_a_refusal_is_one_short_line_with_the_reason(saved, kind, settings, reason):
    with pytest.raises(LoadError, match=reason) as refusal:
        plan(ModelConfig(saved(kind), **settings))
    assert len(str(refusal.value).replace(str(saved(kind)), "").splitlines()[0]) < 160


def test_a_program_that_differs_from_the_module_is_refused(saved, monkeypatch, tmp_path):
    monkeypatch.setitem(rules.ELEMENTWISE, "neg", lambda graph, x: x)
    with pytest.raises(LoadError, match="logits differ from transformers'"):
        Engine(ModelConfig(saved("olmo2"), **SMALL), cache_dir=tmp_path)


def test_every_tensor_is_accounted_for(tmp_path):
    path = save_decoder(tmp_path, "mixtral") / "model.safetensors"
    tensors = load_file(path)
    save_file(tensors | {"model.norm.bias": torch.ones(64)}, path)
    with pytest.raises(LoadError, match=r"holds the tensor 'model\.norm\.bias'"):
        Engine(tmp_path)
    save_file(
        {name: x for name, x in tensors.items() if "0.block_sparse_moe.experts.3" not in name}, path
    )
    with pytest.raises(LoadError, match=r"experts\.\w+ is torch\.float32 \[7, "):
        Engine(tmp_path)


def test_a_models_own_code_is_never_run(tmp_path):
    folder = save_decoder(tmp_path, "granite")
    (folder / "own.py").write_text("raise SystemExit")
    edit_json(
        folder / "config.json",
        auto_map={"AutoModelForCausalLM": "own.Model"},
        architectures=["OwnForCausalLM"],
    )
    assert plan(ModelConfig(folder))[0].fits
    edit_json(folder / "config.json", model_type="own")
    with pytest.raises(LoadError, match="own code is never run"):
        plan(ModelConfig(folder))


def test_real_granite():
    model = "ibm-granite/granite-4.0-350m"
    with Engine(ModelConfig(model, max_model_len=256, max_num_seqs=1)) as engine:
        prompt = engine.model().encode_chat([{"role": "user", "content": "Name France's capital."}])
        assert "Paris" in engine.generate(prompt, SamplingParams(max_tokens=9, temperature=0)).text
        # Over few tokens, the mean error depends on which way a handful of values were rounded.
        prompt = engine.model().encode_chat([{"role": "user", "content": topics["truth"]}])[:200]
        assert max(logprob_errors(engine, load_oracle(model), prompt, 32)) < 0.03

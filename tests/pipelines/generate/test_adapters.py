import gc
import shutil
import sys
import tracemalloc
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from npu_engine import Engine, InvalidRequestError, ModelConfig, SamplingParams, UnknownModelError
from npu_engine.weights.peft_files import read_files
from tests.support.adapters import adapted_oracle, save_adapter
from tests.support.batches import run_together
from tests.support.checkpoints import edit_json, save_checkpoint
from tests.support.oracle import oracle_logprobs, random_prompt

PROMPT = random_prompt(70)
SEEDED = SamplingParams(max_tokens=30, seed=0, ignore_eos=True, logprobs=1)
CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
Q_PROJ = "base_model.model.model.layers.0.self_attn.q_proj"

KINDS = {
    "plain": {},
    "rslora": {"r": 16, "use_rslora": True},
    "patterns": {
        "rank_pattern": {"q_proj": 2, r"layers\.1\.mlp\..*": 11},
        "alpha_pattern": {"v_proj": 30, "1.mlp.up_proj": 3},
    },
    "head": {"target_modules": ["lm_head", "down_proj"]},
    "one-layer": {"target_modules": ["up_proj", "k_proj"], "layers_to_transform": [1]},
}


@pytest.fixture(scope="module")
def adapters(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("adapters")
    return {n: save_adapter(root / n, tiny, seed, **KINDS[n]) for seed, n in enumerate(KINDS)}


@pytest.fixture
def lora_engine(tiny):
    with Engine(ModelConfig(tiny, enable_lora=True)) as engine:
        yield engine


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_loras": 2}, {"max_loras": 1, "num_kv_blocks": 7}, {"quantization": "int8"}],
    ids=str,
)
def test_a_mixed_batch_matches_peft_and_each_run_alone(tiny, adapters, settings):
    names = [None, *adapters] * 2
    config = ModelConfig(tiny, enable_lora=True, **settings)
    with Engine(config) as engine:
        for name, folder in adapters.items():
            engine.load_adapter(name, folder)
        mixed = run_together(engine, [engine.model(n).request(PROMPT, SEEDED) for n in names])
        fresh = [replace(SEEDED, cache_salt=str(index)) for index in range(len(names))]
        assert mixed == [
            engine.generate(PROMPT, p, model=n) for p, n in zip(fresh, names, strict=True)
        ]
    with Engine(replace(config, enable_lora=False)) as plain:
        assert mixed[0] == plain.generate(PROMPT, SEEDED)

    assert len({answer.logprobs[0].top[0] for answer in mixed}) == 1 + len(adapters)
    for folder, answer in zip(adapters.values(), mixed[1:], strict=False):
        expected = oracle_logprobs(adapted_oracle(tiny, folder), PROMPT + answer.token_ids)[-30:]
        served = torch.tensor([entry.logprob for entry in answer.logprobs])
        assert (served - expected).abs().mean() < (0.06 if config.quantization else 0.02)


def test_cached_kv_follows_an_adapters_content_and_not_its_name(lora_engine, adapters):
    def cached_tokens(name, kind):
        lora_engine.load_adapter(name, adapters[kind], replace=True)
        request = lora_engine.model(name).request(PROMPT, SEEDED)
        run_together(lora_engine, [request])
        return request.cached_tokens

    lora_engine.generate(PROMPT, SEEDED)
    loads = [("a", "plain"), ("a", "rslora"), ("b", "plain")]
    assert [cached_tokens(*load) for load in loads] == [0, 0, 64]


def test_unloading_lets_live_requests_finish_and_frees_the_slot(tiny, adapters):
    with Engine(ModelConfig(tiny, enable_lora=True, max_loras=1)) as engine:
        engine.load_adapter("a", adapters["plain"])
        expected = engine.generate(PROMPT, SEEDED, model="a")
        old = engine.model("a").request(PROMPT, SEEDED)
        engine.unload_adapter("a")
        with pytest.raises(UnknownModelError):
            engine.model("a")
        engine.load_adapter("a", adapters["rslora"])
        first, second = run_together(engine, [old, engine.model("a").request(PROMPT, SEEDED)])
    assert first == expected != second
    assert second.finish_reason == "length"


def configured(**changes):
    return lambda folder: edit_json(folder / CONFIG, **changes)


def with_tensors(changes):
    def damage(folder):
        tensors = load_file(folder / WEIGHTS) | changes
        save_file({k: v.clone() for k, v in tensors.items() if v is not None}, folder / WEIGHTS)

    return damage


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (configured(use_dora=True), "use_dora"),
        (configured(modules_to_save=["lm_head"]), "modules_to_save"),
        (configured(bias="all"), "bias"),
        (configured(lora_bias=True), "lora_bias"),
        (configured(layer_replication=[[0, 2]]), "layer_replication"),
        (configured(peft_type="IA3"), "peft_type"),
        *(
            (configured(init_lora_weights=kind), "init_lora_weights")
            for kind in ("pissa", "pissa_niter_4", "olora", "loftq", "corda")
        ),
        (configured(r=0), "r: Input should be greater than 0"),
        (configured(r=10**400), "r: Input should be less"),
        (configured(r=8), r"lora_A .* is \[4, \d+\]"),
        (configured(r=32), "--max-lora-rank 16"),
        (configured(lora_alpha=1e300), "not finite"),
        (configured(rank_pattern={"(": 4}), "pattern"),
        (with_tensors({f"{Q_PROJ}.lora_B.weight": None}), "lora_B .* is missing"),
        (with_tensors({f"{Q_PROJ}.lora_B.weight": torch.zeros(7, 4)}), r"is \[7, 4\]"),
        (with_tensors({f"{Q_PROJ}.lora_A.weight": torch.full((4, 72), torch.nan)}), "not finite"),
        (
            with_tensors({"base_model.model.model.embed_tokens.lora_embedding_A": torch.ones(1)}),
            "lora_embedding_A",
        ),
        (
            with_tensors({Q_PROJ.replace("0", "9") + ".lora_A.weight": torch.ones(4, 72)}),
            "layers.9",
        ),
        (
            with_tensors({"base_model.model.lm_head.base_layer.weight": torch.ones(333, 72)}),
            "unused",
        ),
        (lambda folder: save_file({}, folder / WEIGHTS), "no LoRA tensors"),
        (lambda folder: (folder / WEIGHTS).write_bytes(b"junk"), "header"),
        (lambda folder: (folder / WEIGHTS).rename(folder / "adapter_model.bin"), "pickled"),
        (lambda folder: (folder / CONFIG).write_text("{"), "not JSON"),
        (lambda folder: (folder / CONFIG).write_text("[]"), CONFIG),
        (shutil.rmtree, f"has no {CONFIG}"),
    ],
)
def test_a_bad_adapter_is_refused_by_name_and_changes_nothing(
    lora_engine, adapters, tmp_path, damage, named
):
    lora_engine.load_adapter("mine", adapters["plain"])
    before = lora_engine.adapters
    damage(shutil.copytree(adapters["plain"], tmp_path / "bad"))
    with pytest.raises(InvalidRequestError, match=f"The adapter 'mine' is refused: .*{named}"):
        lora_engine.load_adapter("mine", tmp_path / "bad", replace=True)
    assert lora_engine.adapters is before


def test_inert_keys_and_a_windows_editor_change_nothing(lora_engine, adapters, tmp_path):
    folder = shutil.copytree(adapters["plain"], tmp_path / "copy")
    inert = {"base_model_name_or_path": "C:\\models\\base", "qalora_group_size": 8, "new_key": 1}
    edit_json(folder / CONFIG, **inert, rank_pattern=None, fan_in_fan_out=True)
    (folder / CONFIG).write_text((folder / CONFIG).read_text(), encoding="utf-8-sig")
    lora_engine.load_adapter("a", adapters["plain"])
    lora_engine.load_adapter("b", folder)
    assert lora_engine.model("a").adapter.key == lora_engine.model("b").adapter.key


def test_the_base_is_the_model_that_fits(tiny, adapters, tmp_path):
    other = save_checkpoint(tmp_path, intermediate_size=64)
    models = {"other": other, "first": tiny, "second": tiny}
    configs = [ModelConfig(path, name=name, enable_lora=True) for name, path in models.items()]
    with Engine(*configs[:2]) as engine:
        engine.load_adapter("a", adapters["plain"])
        assert engine.model("a").base_name == "first"
    with Engine(*configs) as engine:
        with pytest.raises(InvalidRequestError, match="fits first and second"):
            engine.load_adapter("a", adapters["plain"])
        engine.load_adapter("a", adapters["plain"], model="second")
        assert engine.model("a").base_name == "second"


def test_adapters_need_lora_to_be_enabled(engine, adapters):
    with pytest.raises(InvalidRequestError, match="LoRA enabled"):
        engine.load_adapter("a", adapters["plain"])


def test_adapters_are_in_the_ledger_until_nothing_uses_them(tiny, tmp_path):
    folder = save_adapter(tmp_path, tiny)
    with Engine(ModelConfig(tiny, enable_lora=True)) as engine:
        spare = engine.spare_bytes
        engine.load_adapter("a", folder)
        size = spare - engine.spare_bytes
        assert size > (folder / "adapter_model.safetensors").stat().st_size / 2

        waiting = engine.model("a").request([5], SamplingParams())
        engine.unload_adapter("a")
        assert engine.spare_bytes == spare - size
        del waiting
        assert engine.spare_bytes == spare

        engine._ledger.reserve("another", spare - size + 1, "a model")
        with pytest.raises(InvalidRequestError, match="too little memory for its weights"):
            engine.load_adapter("a", folder)


def test_reading_an_adapter_leaves_nothing_behind(adapters):
    tracemalloc.start()
    try:
        tensors = sum(len(read_files(str(adapters["plain"]), None)[1]) for _ in range(200))
        gc.collect()
        sys._clear_type_cache()  # It keeps some thousands of attributes' names.
        left = tracemalloc.take_snapshot().filter_traces(
            [tracemalloc.Filter(True, "*/safetensors/*")]
        )
    finally:
        tracemalloc.stop()
    assert len(left.traces) < tensors / 100

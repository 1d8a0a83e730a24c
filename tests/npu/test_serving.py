"""Under an NPU's rules, answers are the host's, bit for bit."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from npu_engine import Engine, EngineError, GenerationError, LoadError, ModelConfig, SamplingParams
from npu_engine.device.call_rules import CallRules
from npu_engine.pipelines.decoding.runner import Runner
from tests.support.batches import run_together
from tests.support.checkpoints import save_checkpoint
from tests.support.encoders import save_model
from tests.support.servers import serve_in_thread

PARAMS = SamplingParams(max_tokens=70, seed=1, logprobs=1, ignore_eos=True)
FLASH = {"npu": "atom", "block_size": 1024, "prefill_chunk_size": 64, "max_num_seqs": 3}


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("long"), max_position_embeddings=3072)


def prompt(length, seed=0):
    seeded = random.Random(seed)
    return [seeded.randrange(5, 300) for _ in range(length)]


def answers(engine, prompts):
    requests = [engine.model().request(each, PARAMS) for each in prompts]
    results = [(each.token_ids, each.logprobs) for each in run_together(engine, requests)]
    return results, [request.cached_tokens for request in requests]


@pytest.mark.parametrize(
    "settings",
    [
        FLASH,
        FLASH | {"num_kv_blocks": 4, "speculative_ngram": True},
        {"npu": "atom", "max_num_seqs": 3, "tensor_parallel_size": 2},
        {"npu": "rebel", "max_num_seqs": 1},
    ],
)
def test_the_same_answers_as_on_the_host(long, settings):
    # Some end at a block's edge, or cross it as they decode. Some share a prefix.
    prompts = [prompt(n) for n in (1000, 2048, 1024, 2100, 5)] + [prompt(990, s) for s in (1, 2, 3)]
    prompts.append(prompt(1500) + [7, 8, 9] * 180)
    with Engine(long) as host, Engine(ModelConfig(long, **settings)) as npu:
        assert answers(npu, prompts)[0] == answers(host, prompts)[0]
        stats = npu.stats()[str(long)]
    assert stats.prefix_cache_hits > 0 == stats.kv_cache_usage
    assert bool(stats.preemptions) == ("num_kv_blocks" in settings)


@pytest.mark.parametrize("executor", ["native", "reference"])
def test_a_prefix_resumes_at_a_chunk(long, executor):
    prompts = [prompt(1300), prompt(200) + prompt(50, 1), prompt(1250) + prompt(9, 2), prompt(128)]
    with Engine(ModelConfig(long, **FLASH), executor=executor) as engine:
        cached = [answers(engine, [each]) for each in prompts]
    config = ModelConfig(long, **FLASH, enable_prefix_caching=False)
    with Engine(config, executor=executor) as engine:
        assert [results for results, _ in cached] == [answers(engine, [p])[0] for p in prompts]
    assert [hits for _, (hits,) in cached] == [0, 192, 1216, 64]


@pytest.mark.parametrize(
    "kinds", [["sliding_attention", "full_attention"], ["sliding_attention"] * 2]
)
def test_sliding_layers(tmp_path, kinds):
    folder = save_checkpoint(tmp_path, "gemma3_text", sliding_window=50, layer_types=kinds)
    prompts = [prompt(length, length) for length in (500, 3, 64, 200, 129)]
    config = ModelConfig(folder, npu="atom", max_num_seqs=3, prefill_chunk_size=64)
    with Engine(folder) as host, Engine(config) as npu:
        assert answers(npu, prompts) == answers(host, prompts)


def test_encoders(tmp_path):
    t5 = ModelConfig(save_model(tmp_path / "t5", "t5", "AutoModelForSeq2SeqLM"), max_num_seqs=3)
    bert = ModelConfig(save_model(tmp_path / "bert", "bert"))
    results = []
    for npu in ("host", "atom"):
        with Engine(replace(t5, npu=npu), replace(bert, npu=npu)) as engine:
            vectors = engine.run(engine.encoder().embed(["a", "b c"]))
            results.append(
                (answers(engine, [prompt(9, n) for n in range(5)]), np.array(vectors).tolist())
            )
            assert all(
                each["encode"].device_seconds > 0 for each in engine.program_stats().values()
            )
    assert results[0] == results[1]


def test_a_call_that_breaks_a_rule_is_refused(long, monkeypatch):
    create = Runner.__init__
    monkeypatch.setattr(Runner, "__init__", lambda *given: create(*given[:-2], {}, None))
    with Engine(ModelConfig(long, **FLASH)) as engine:
        requests = [engine.model().request([5], PARAMS) for _ in range(3)]
        with pytest.raises(GenerationError, match="padding rows of block_table must hold scratch"):
            raise run_together(engine, requests)[-1].error

    rules, table = CallRules({"table": 96}, {"table": 1}), np.zeros((1, 2))
    rules.check({"positions": np.arange(64, 128), "table": table}, 32)
    for start, rule in ((16, "a multiple of 64"), (64, "inside one block")):
        with pytest.raises(ValueError, match=rule):
            rules.check({"positions": np.arange(start, start + 64), "table": table}, 33)


def test_metrics(tiny):
    config = ModelConfig(tiny, name="m", npu="atom", tensor_parallel_size=2, max_num_seqs=2)
    with Engine(config) as engine, serve_in_thread(engine) as server:
        engine.generate(prompt(130), PARAMS)
        text = server.http.get("/metrics").text
    for line in (
        'program_real_rows_total{model_name="m",program="prefill"} 130.0',
        'program_padding_rows_total{model_name="m",program="prefill"} 126.0',
        'program_real_rows_total{model_name="m",program="decode_1"} 69.0',
        'device_memory_bytes{device="1",model_name="m",npu="atom",purpose="layers"} 4.194304e+06',
        'device_memory_capacity_bytes{device="0",npu="atom"} 1.6877879296e+10',
        'device_seconds_total{model_name="m",program="decode_2"} 0.0',
    ):
        assert f"npuserve_{line}\n" in text


def test_a_failed_start_leaves_an_earlier_profile(tiny, tmp_path):
    (trace := tmp_path / "trace.json").write_text("earlier")
    with pytest.raises(LoadError):
        Engine(tiny, tmp_path, profile=trace)
    with Engine(tiny, profile=trace) as engine, pytest.raises(EngineError):
        engine.load_adapter("absent", tmp_path)
    assert trace.read_text() == "earlier"
    with Engine(tiny, profile=trace) as engine:
        engine.generate("a", SamplingParams(max_tokens=1))
    assert len(json.loads(trace.read_text())) > 1


@pytest.mark.parametrize("executor", ["native", "reference"])
def test_a_profile_nests_instructions_in_programs_in_turns(tiny, tmp_path, executor):
    with Engine(tiny, profile=tmp_path / "trace.json", executor=executor) as engine:
        engine.generate("hello", replace(PARAMS, max_tokens=3))
    events = json.loads((tmp_path / "trace.json").read_text())
    turns, programs, instructions = (
        [each for each in events if each.get("cat") == kind]
        for kind in ("turn", "program", "instruction")
    )
    assert len(turns) == 3
    assert [each["name"] for each in programs] == ["prefill", "head", "decode_1", "decode_1"]
    assert sum(each["name"] == "attention" for each in instructions) == 3 * 2
    for inner, outer in ((instructions, programs), (programs, turns)):
        for each in inner:
            end = each["ts"] + each["dur"]
            assert any(o["ts"] <= each["ts"] <= end <= o["ts"] + o["dur"] for o in outer)

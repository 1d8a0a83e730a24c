"""Loading and unloading while the engine serves."""

import gc
import mmap
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from npu_engine import (
    ContextLengthError,
    Engine,
    EngineStoppedError,
    InvalidRequestError,
    LoadError,
    ModelConfig,
    OverloadedError,
    SamplingParams,
    StructuredOutputs,
)
from npu_engine.compiler import trace
from npu_engine.device import host
from npu_engine.loading import residency
from npu_engine.loading.precompile import Precompiler
from npu_engine.runtime.interpreter import collect_garbage
from tests.support.adapters import save_adapter
from tests.support.encoders import save_model
from tests.support.servers import wait_until

GREEDY = SamplingParams(max_tokens=6, temperature=0, ignore_eos=True, logprobs=0)


@pytest.fixture(autouse=True)
def _no_full_collections(monkeypatch):
    monkeypatch.setattr(residency, "collect_garbage", lambda: None)


@pytest.fixture(scope="module")
def lazy(tiny):
    """Makes the settings of a lazy model. All have the same programs."""
    shared = {"lazy": True, "enable_lora": True, "max_loras": 1, "max_num_seqs": 1}
    return lambda name, model=tiny, **own: ModelConfig(model, name=name, **shared | own)


@pytest.fixture(scope="module")
def alone(lazy):
    with Engine(lazy("a", lazy=False), threads=1) as engine:
        yield engine


@pytest.fixture
def room_for_two(alone, lazy, monkeypatch):
    """An engine of three models, with memory for two."""
    monkeypatch.setattr(host, "available_memory", lambda: int(2.5 * alone.status("a").memory_bytes))
    blocks = alone.plans["a"].num_kv_blocks

    def start(*others):
        return Engine(*(lazy(name, num_kv_blocks=blocks) for name in "abc"), *others, threads=1)

    return start


def answer(engine, model):
    return engine.generate("hello", GREEDY, model=model).logprobs


def states(engine):
    return {name: each.state for name, each in engine.offered().items()}


def test_first_requests_share_one_load(lazy, alone, loads):
    seen = []
    with (
        Engine(lazy("a"), lazy("b"), on_progress=seen.append) as engine,
        ThreadPoolExecutor() as pool,
    ):
        assert (engine.models, engine.plans, engine.stats()) == ({}, {}, {})
        loads.gate.clear()
        answers = [pool.submit(answer, engine, "b") for _ in range(3)]
        wait_until(lambda: engine.status("b").waiting == 3)
        assert states(engine) == {"a": "unloaded", "b": "loading"}
        loads.gate.set()
        assert [each.result() for each in answers] == [answer(alone, "a")] * 3
        assert loads.begun == [*engine.models] == [*engine.plans] == [*engine.stats()] == ["b"]
    assert [(each.model, each.stage) for each in (seen[0], seen[-1])] == [
        ("b", "waiting"),
        ("b", "ready"),
    ]


def test_an_unload_waits_for_leases_and_jobs_and_later_leases_wait_for_it(lazy, alone, loads):
    with Engine(lazy("a")) as engine:
        with engine.lease("a"):
            first, unloaded, later = engine.model(), engine.unload("a"), engine.lease("a")
            assert (states(engine), later.ready.done()) == ({"a": "unloading"}, False)
            assert answer(engine, "a") == answer(alone, "a")
            parts = []
            long = first.request([5], replace(GREEDY, max_tokens=600))
            engine.submit([long], lambda updates: parts.extend(part for _, part in updates))
        unloaded.result(60)
        assert long.generated == 600
        wait_until(lambda: parts[-1].finish_reason == "length")
        with later:
            assert engine.model() is not first


def test_an_idle_model_gives_back_its_mappings_without_a_collection(
    lazy, alone, loads, monkeypatch
):
    mappings = weakref.WeakSet()

    class Tracked(mmap.mmap):
        def __init__(self, *_, **__):
            mappings.add(self)

    monkeypatch.setattr(mmap, "mmap", Tracked)
    gc.disable()
    try:
        with Engine(lazy("a", idle_unload_seconds=0.01)) as engine:
            with engine.lease("a"):
                engine.generate("hello", SamplingParams(max_tokens=600, ignore_eos=True))
                assert len(mappings) > 5
                assert engine.status("a").memory_bytes == alone.status("a").memory_bytes
            wait_until(lambda: states(engine) == {"a": "unloaded"} and not mappings)
            assert engine.status("a").memory_bytes == 0
    finally:
        gc.enable()


def test_a_collection_frees_a_frozen_tokenizer_that_a_grammar_has_used(lazy, alone):
    with Engine(lazy("a", lazy=False)) as engine:
        choice = StructuredOutputs(choice=["yes"])
        assert engine.generate("hello", SamplingParams(structured_outputs=choice)).text == "yes"
        tokenizer = weakref.ref(engine.model().tokenizer)
        gc.freeze()
        try:
            engine.unload("a").result(60)
            collect_garbage()
            assert tokenizer() is None
            assert gc.get_freeze_count()
        finally:
            gc.unfreeze()


def test_the_idle_model_used_longest_ago_makes_room(room_for_two, loads):
    with room_for_two() as engine:
        for name in "abac":
            answer(engine, name)
        assert sorted(engine.models) == ["a", "c"]
        with engine.lease("a"):
            answer(engine, "c")
            answer(engine, "b")
            assert sorted(engine.models) == ["a", "b"]


def test_a_load_waits_for_busy_models_but_not_for_ever(room_for_two, loads, monkeypatch):
    with room_for_two() as engine, engine.lease("a"):
        with engine.lease("b"):
            with monkeypatch.context() as patch:
                patch.setattr(residency, "ROOM_SECONDS", 0)
                with pytest.raises(OverloadedError, match=r"no memory for c .* in use: a, b"):
                    engine.model("c")
            waiting = engine.lease("c")
        with waiting:
            assert sorted(engine.models) == ["a", "c"]


def test_a_failed_load_unloads_nothing_and_can_be_tried_again(
    room_for_two, lazy, alone, loads, tiny, tmp_path
):
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)
    (tmp_path / "tokenizer.json").write_text("{")
    with room_for_two(lazy("bad", tmp_path), lazy("huge", num_kv_blocks=10**6)) as engine:
        before = engine.model("a"), engine.model("b")
        for name, message in {"bad": "Cannot read the tokenizer", "huge": "does not fit"}.items():
            with pytest.raises(LoadError, match=message):
                engine.model(name)
            assert message in engine.status(name).error
            assert engine.status(name).memory_bytes == 0
        assert (engine.model("a"), engine.model("b")) == before
        shutil.copy(tiny / "tokenizer.json", tmp_path)
        assert answer(engine, "bad") == answer(alone, "a")
        assert engine.status("bad").error is None


def test_a_request_made_for_a_larger_pool_is_refused(lazy, alone, loads):
    request = alone.model().request([5], SamplingParams(max_tokens=600))
    with Engine(lazy("a", num_kv_blocks=2)) as engine:
        with pytest.raises(InvalidRequestError, match="while that model is loaded"):
            engine.submit([request], print)
        with engine.lease("a"), pytest.raises(ContextLengthError, match="reloaded"):
            engine.submit([request], print)


def test_adapters_come_back_with_their_base(lazy, alone, loads, tiny, tmp_path):
    folder = save_adapter(tmp_path / "tuned", tiny)
    alone.load_adapter("tuned", folder)
    with Engine(lazy("a")) as engine:
        engine.load_adapter("tuned", folder, lazy=True)
        assert states(engine) == {"a": "unloaded", "tuned": "unloaded"}
        assert answer(engine, "tuned") == answer(alone, "tuned") != answer(alone, "a")
        engine.unload("a").result(60)
        assert not engine.adapters
        engine.model("a")
        assert list(engine.adapters) == ["tuned"]

        engine.unload("a").result(60)
        moved = folder.rename(tmp_path / "moved")
        assert answer(engine, "a") == answer(alone, "a")
        with pytest.raises(InvalidRequestError, match="has no adapter_config"):
            engine.model("tuned")
        moved.rename(folder)
        assert answer(engine, "tuned") == answer(alone, "tuned")


def test_closing_ends_the_wait_for_a_load(lazy, loads):
    loads.gate.clear()
    with Engine(lazy("a"), max_queued_requests=1) as engine:
        lease, unloaded = engine.lease("a"), engine.unload("a")
        with pytest.raises(OverloadedError):
            engine.lease("a")
    for future in (lease.ready, unloaded):
        assert isinstance(future.exception(60), EngineStoppedError)


def test_a_lazy_model_with_a_wrong_name_stops_the_start(lazy, tmp_path):
    with pytest.raises(LoadError, match="check the path"):
        Engine(lazy("a", tmp_path / "missing"))


def test_a_cold_model_is_traced_in_another_process(tmp_path, monkeypatch):
    config = ModelConfig(save_model(tmp_path / "model", "bert"), name="vectors", lazy=True)
    seen = []
    monkeypatch.setattr(trace, "_export", None)
    with Engine(config, cache_dir=tmp_path / "cache", on_progress=seen.append) as engine:
        assert len(engine.run(engine.encoder().embed(["a text"]))) == 1
        assert "converting" in {each.stage for each in seen}
        engine.unload("vectors").result(60)
        monkeypatch.setattr(Precompiler, "run", None)  # The cache has it now.
        assert engine.encoder().name == "vectors"


def test_a_cache_that_cannot_be_written_is_no_obstacle(tmp_path, monkeypatch, caplog):
    config = ModelConfig(save_model(tmp_path / "model", "bert"), name="vectors", lazy=True)
    monkeypatch.setattr(Precompiler, "run", lambda *_: None)
    with Engine(config, cache_dir=tmp_path / "model/config.json") as engine:
        assert len(engine.run(engine.encoder().embed(["a text"]))) == 1
    assert "did not keep vectors" in caplog.text


def test_a_compiler_that_dies_fails_only_that_load(lazy, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    with Engine(lazy("a"), cache_dir=tmp_path) as engine:
        with pytest.raises(LoadError, match="ended with status 1"):
            engine.model()
        assert engine.healthy
        assert engine.status("a").memory_bytes == 0

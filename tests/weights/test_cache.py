import multiprocessing
import shutil

import numpy as np
import pytest

from npu_engine import Engine, ModelConfig, SamplingParams
from npu_engine.loading import compiled
from npu_engine.pipelines.decoding import programs
from npu_engine.weights import cache as cache_module
from npu_engine.weights.cache import CompileCache
from tests.support.checkpoints import edit_json, save_checkpoint


def fetch(directory, settings="a", sources=1, size=4096):
    """Whether it had to be built. Either way, the content must be whole."""
    builds = []

    def build():
        builds.append(True)
        return {"answer": 42}, np.full(size, 7, np.uint8)

    cache = CompileCache(directory)
    content, slab = cache.fetch(dict[str, int], build, settings=settings, sources=sources)
    assert content == {"answer": 42}
    assert slab.tobytes() == b"\7" * size
    return bool(builds)


def test_new_sources_or_code_replace_an_entry_and_new_settings_add_one(tmp_path, monkeypatch):
    assert [fetch(tmp_path), fetch(tmp_path), fetch(tmp_path, sources=2)] == [True, False, True]
    monkeypatch.setattr(cache_module, "_release", lambda: ["next"])
    assert fetch(tmp_path, sources=2)
    assert len(list(tmp_path.iterdir())) == 1
    assert [fetch(tmp_path, "b"), fetch(tmp_path, sources=2)] == [True, False]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-1] + b"\x08",
        lambda data: data.replace(b'"answer":42', b'"answer":43'),
    ],
)
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    fetch(tmp_path)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [fetch(tmp_path), fetch(tmp_path)] == [True, False]


def test_an_unwritable_cache_only_warns(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert fetch(tmp_path / "file" / "cache")
    assert "compile cache was not written" in caplog.text


def keep_replacing(directory, barrier):
    barrier.wait()
    for turn in range(40):
        fetch(directory, sources=turn // 2, size=1 << 20)


def test_racing_processes_always_see_a_whole_entry(tmp_path):
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    racers = [context.Process(target=keep_replacing, args=(tmp_path, barrier)) for _ in range(2)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0, 0]
    assert len(list(tmp_path.iterdir())) == 1
    assert not fetch(tmp_path, sources=19, size=1 << 20)


def answer(folder, cache_dir, executor="native", **settings):
    with Engine(ModelConfig(folder, **settings), cache_dir=cache_dir, executor=executor) as engine:
        return engine.generate("hello world", SamplingParams(max_tokens=8, seed=0, logprobs=1))


def test_a_second_start_compiles_and_converts_nothing(tiny, tmp_path, monkeypatch):
    first = answer(tiny, tmp_path)
    monkeypatch.delattr(programs, "compile_decoder")
    monkeypatch.delattr(compiled, "convert_weights")
    assert answer(tiny, tmp_path, num_kv_blocks=9) == first


def test_whatever_changes_the_result_misses_the_cache(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    seen = [answer(folder, tmp_path / "warm")]

    def check(**settings):
        result = answer(folder, tmp_path / "warm", **settings)
        assert result == answer(folder, tmp_path / f"cold-{len(seen)}", **settings)
        assert result not in seen
        seen.append(result)

    check(quantization="int8")
    check(quantization="int8", dtype="float32")
    check(executor="reference")
    edit_json(folder / "config.json", rms_norm_eps=0.1)
    check()
    shutil.copy(save_checkpoint(tmp_path / "other", seed=1) / "model.safetensors", folder)
    check()

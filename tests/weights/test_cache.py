import multiprocessing
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest

from npu_engine import Engine, ModelConfig, SamplingParams
from npu_engine.loading import compiled
from npu_engine.pipelines.decoding import programs
from npu_engine.weights import cache as cache_module
from npu_engine.weights import cache_folder, cache_watch
from npu_engine.weights.cache import CompileCache
from tests.support.checkpoints import edit_json, save_checkpoint
from tests.support.servers import wait_until


def fetch(directory, settings="a", sources=1, size=4096, max_mib=100):
    """Whether it had to be built. Either way, the content must be whole."""
    builds = []

    def build():
        builds.append(True)
        return {"answer": 42}, np.full(size, 7, np.uint8)

    cache = CompileCache(directory, max_mib / 1024)
    content, slab = cache.fetch(dict[str, int], build, settings=settings, sources=sources)
    assert content == {"answer": 42}
    assert slab.tobytes() == b"\7" * size
    return bool(builds)


def test_new_sources_or_code_replace_an_entry_and_new_settings_add_one(tmp_path, monkeypatch):
    assert [fetch(tmp_path), fetch(tmp_path), fetch(tmp_path, sources=2)] == [True, False, True]
    monkeypatch.setattr(cache_module, "release", lambda: ["next"])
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
    assert not entry.stat().st_mode & 0o222
    entry.chmod(0o644)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [fetch(tmp_path), fetch(tmp_path)] == [True, False]


def test_an_unwritable_cache_only_warns(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert fetch(tmp_path / "file" / "cache")
    assert "compile cache was not written" in caplog.text


def test_the_entry_that_was_used_longest_ago_makes_room(tmp_path):
    def is_built(settings):
        for entry in cache_folder.entries(tmp_path):  # However coarse the file system's clock is.
            os.utime(entry.path, (0, entry.last_used - 10))
        return fetch(tmp_path, settings, size=8 << 20, max_mib=25)  # Two of these fit.

    strangers = [tmp_path / "notes.txt", tmp_path / ("0" * 32)]
    for path in strangers:
        path.write_text("{}")
    assert [is_built(each) for each in "abac"] == [True, True, False, True]
    assert [is_built(each) for each in "acb"] == [False, False, True]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 25 << 20
    assert all(path.exists() for path in strangers)


def test_leftovers_go_unless_a_writer_is_at_work(tmp_path):
    leftover, artifact = tmp_path / ".partial-dead", tmp_path / ".partial-artifact"
    (artifact / "new").mkdir(parents=True)
    leftover.mkdir()
    (leftover / ("a" * 32)).touch()
    with cache_folder.writing(tmp_path / ("b" * 32)) as partial:
        partial.touch()
        CompileCache(tmp_path).tidy()
        assert partial.exists()
    CompileCache(tmp_path).tidy()
    assert {path.name for path in tmp_path.iterdir()} == {artifact.name, "b" * 32}


@pytest.mark.parametrize("damage", [lambda file: file.truncate(), lambda file: file.write(b"!")])
def test_damage_to_an_entry_in_use_is_logged(tmp_path, monkeypatch, caplog, damage):
    fetch(tmp_path)
    monkeypatch.setattr(cache_watch, "POLL_SECONDS", 0.01)
    before = set(threading.enumerate())
    _, slab = CompileCache(tmp_path).fetch(dict[str, int], None, settings="a", sources=1)
    (watcher,) = set(threading.enumerate()) - before
    (entry,) = tmp_path.iterdir()
    entry.chmod(0o644)
    with entry.open("r+b") as file:
        file.seek(-len(slab), os.SEEK_END)
        damage(file)
    os.utime(entry, (0, 0))
    watcher.join(60)
    assert f"{entry} in the compile cache was damaged while in use" in caplog.text


def test_another_servers_use_is_no_damage_and_the_watch_ends_with_the_mapping(
    tmp_path, monkeypatch, caplog
):
    fetch(tmp_path)
    monkeypatch.setattr(cache_watch, "POLL_SECONDS", 0.01)
    before, checks, checksums = set(threading.enumerate()), [], cache_module._checksums
    fetched = CompileCache(tmp_path).fetch(dict[str, int], None, settings="a", sources=1)
    (watcher,) = set(threading.enumerate()) - before
    monkeypatch.setattr(cache_module, "_checksums", lambda *a: checks.append(1) or checksums(*a))
    os.utime(next(tmp_path.iterdir()), (0, 0))
    wait_until(lambda: checks)
    del fetched
    watcher.join(60)
    assert not watcher.is_alive()
    assert not caplog.text


def test_a_bus_error_is_explained():
    script = """
import mmap, tempfile
from npu_server.http import logs
logs.configure("json")
with tempfile.TemporaryFile() as file:
    file.truncate(8192)
    mapping = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    mapping[5000]
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode > 128
    assert "cut short or became unreadable while in use" in result.stderr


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


def answer(folder, cache_dir, executor="native", max_cache_gib=1, **settings):
    options = {"cache_dir": cache_dir, "executor": executor, "max_cache_gib": max_cache_gib}
    with Engine(ModelConfig(folder, **settings), **options) as engine:
        return engine.generate("hello world", SamplingParams(max_tokens=8, seed=0, logprobs=1))


def test_a_second_start_compiles_and_converts_nothing(tiny, tmp_path, monkeypatch):
    first = answer(tiny, tmp_path)
    monkeypatch.delattr(programs, "compile_decoder")
    monkeypatch.delattr(compiled, "convert_weights")
    assert answer(tiny, tmp_path, num_kv_blocks=9) == first

    # A limit that is too small leaves only the model that is being loaded.
    own = set(tmp_path.iterdir())
    fetch(tmp_path)
    assert answer(tiny, tmp_path, max_cache_gib=1e-9) == first
    assert set(tmp_path.iterdir()) == own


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

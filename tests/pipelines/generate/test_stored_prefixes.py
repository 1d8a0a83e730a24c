"""--prefix-cache-dir"""

import os
import shutil
import threading
from dataclasses import replace

import pytest

from npu_engine import Engine, LoadError, ModelConfig, SamplingParams
from npu_engine.device import _core
from npu_engine.weights.block_files import BlockFiles
from tests.support.adapters import save_adapter
from tests.support.batches import run_together
from tests.support.checkpoints import save_checkpoint
from tests.support.families import save_family
from tests.support.oracle import random_prompt

PARAMS = SamplingParams(max_tokens=8, seed=1, logprobs=2, ignore_eos=True)
PROMPT = random_prompt(300)
RECURRENT = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 32,
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 16),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
}


@pytest.fixture
def config(tiny, tmp_path):
    return ModelConfig(tiny, prefix_cache_dir=tmp_path / "cache", max_num_seqs=2)


def ask(engine, prompt=PROMPT, params=PARAMS, model=None):
    request = engine.model(model).request(prompt, params)
    return run_together(engine, [request])[0], request.cached_tokens


def after_a_start(config, *arguments):
    with Engine(config) as engine:
        return ask(engine, *arguments)


def files_of(config):
    """In the order of the prompt."""
    return sorted(
        (config.prefix_cache_dir / "blocks").iterdir(), key=lambda p: -p.lstat().st_mtime_ns
    )


@pytest.mark.parametrize(
    ("save", "settings", "cached"),
    [
        (save_checkpoint, {"kv_cache_dtype": "int8"}, 288),
        (lambda folder: save_family(folder, "gemma3"), {}, 288),
        (lambda folder: save_checkpoint(folder, "qwen3_5_text", **RECURRENT), {}, 256),
    ],
    ids=["int8", "window", "recurrence"],
)
def test_a_prefix_comes_back_with_the_same_bits(config, tmp_path, save, settings, cached):
    config = replace(config, model=save(tmp_path / "model"), **settings)
    cold, none = after_a_start(config)
    assert (none, after_a_start(config)) == (0, (cold, cached))


def test_it_outlasts_an_unload_and_a_small_pool(config):
    prompts = [random_prompt(300, seed) for seed in range(4)]
    with Engine(config) as engine:
        cold = [ask(engine, prompt)[0] for prompt in prompts]
        engine.unload(config.served_name).result()
        assert ask(engine, prompts[0]) == (cold[0], 288)
    with Engine(replace(config, num_kv_blocks=11)) as engine:
        requests = [engine.model().request(prompt, PARAMS) for prompt in prompts * 2]
        assert run_together(engine, requests) == cold * 2
        assert {each.cached_tokens for each in requests} == {288}
        assert engine.stats()[config.served_name].kv_cache_usage == 0


def test_only_the_same_weights_adapter_salt_format_and_kernels_find_it(
    config, tmp_path, monkeypatch
):
    config = replace(config, enable_lora=True)
    adapters = [save_adapter(tmp_path / f"{seed}", config.model, seed) for seed in range(2)]
    after_a_start(config)
    for hits in (0, 288):
        with Engine(config) as engine:
            assert ask(engine, params=replace(PARAMS, cache_salt="mine"))[1] == hits
            for adapter in adapters:
                engine.load_adapter("a", adapter, replace=True)
                assert ask(engine, model="a")[1] == hits
    for change in (
        {"model": save_checkpoint(tmp_path / "other", seed=1)},
        {"quantization": "int8"},
    ):
        assert after_a_start(replace(config, **change))[1] == 0
    assert (
        after_a_start(replace(config, model=shutil.copytree(config.model, tmp_path / "copy")))[1]
        == 288
    )
    monkeypatch.setenv("NPUSERVE_ISA", "portable")
    assert after_a_start(config)[1] == (0 if len(_core.supported_isas()) > 1 else 288)


def flip_a_bit(path, _):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda path, _: os.truncate(path, 100),
        lambda path, other: shutil.copy(other, path),
        lambda path, _: (path.unlink(), os.mkfifo(path)),
        lambda path, _: (path.unlink(), path.mkdir()),
    ],
    ids=["flipped", "short", "another's", "pipe", "folder"],
)
def test_a_damaged_or_foreign_file_is_a_miss(config, damage):
    cold, _ = after_a_start(config)
    damage(*files_of(config)[3:5])
    assert after_a_start(config) == (cold, 96)


def test_the_limit_keeps_the_start_of_the_latest_prompt(config):
    after_a_start(config, random_prompt(300, seed=9))
    size = files_of(config)[0].stat().st_size
    config = replace(config, max_prefix_cache_gib=5.5 * size / 2**30)
    after_a_start(config)
    assert len(files_of(config)) == 5
    assert after_a_start(config)[1] == 5 * 32


def test_a_block_that_is_reused_before_it_is_written_is_skipped(config, monkeypatch):
    released, touch = threading.Event(), BlockFiles.touch
    monkeypatch.setattr(BlockFiles, "touch", lambda *given: released.wait(60) and touch(*given))
    with Engine(replace(config, num_kv_blocks=10)) as engine:
        cold, _ = ask(engine)
        ask(engine, random_prompt(300, seed=9))
        released.set()
    assert after_a_start(config) == (cold, 0)


def test_the_files_are_private(config):
    after_a_start(config)
    folder = files_of(config)[0].parent
    assert {path.stat().st_mode & 0o077 for path in (folder, *files_of(config))} == {0}
    folder.chmod(0o777)
    with pytest.raises(LoadError, match="Other users"):
        Engine(config)
    with pytest.raises(LoadError, match="prefix caching"):
        Engine(replace(config, enable_prefix_caching=False))

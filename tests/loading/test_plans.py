"""Block counts against cases worked by hand, in MiB. docs/npu.md has the arithmetic."""

import json
from dataclasses import replace

import pytest

from npu_engine import Engine, LoadError, ModelConfig, SamplingParams, Traffic, plan, simulate
from npu_engine.device import host
from npu_engine.npu.profiles import NPUS
from npu_server.cli import main
from tests.support.checkpoints import save_checkpoint

LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
LLAMA_70B = LLAMA_8B | {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
}
GEMMA_4B = {
    "model_type": "gemma3_text",
    "vocab_size": 262208,
    "max_position_embeddings": 131072,
    "hidden_size": 2560,
    "intermediate_size": 10240,
    "num_hidden_layers": 34,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "sliding_window": 1024,
}


@pytest.fixture
def model(tmp_path):
    def config_alone(fields, **settings):
        (tmp_path / "config.json").write_text(json.dumps(fields))
        return ModelConfig(tmp_path, **{"npu": "atom"} | settings)

    return config_alone


def mib(result):
    return {purpose: size / 2**20 for purpose, size in result.memory.items()}


def test_llama_8b_on_one_device(model):
    # A layer has 218,112,000 parameters: 416.02, so 418. The head has 128,256 x 4,096: 1,002.
    # With three programs, 16,096 - 13,376 - 1,002 - 768 = 950 is left. A block is 64 tensors of
    # 8 x 1,024 x 128 x 2 bytes: 128. So 7 fit, of which one is scratch.
    (result,) = plan(model(LLAMA_8B, max_model_len=4096, block_size=1024, max_num_seqs=2))
    assert mib(result) == {"layers": 13376, "head": 1002, "programs": 768, "kv_blocks": 896}
    assert (result.attention, result.num_kv_blocks, result.full_length_requests) == ("flash", 7, 1)


def test_llama_8b_on_four_devices(model):
    # A layer's quarter is 104.004, so 106; the head's is 250.5, so 252. With five programs, 11,172
    # is left. A block is 64 tensors of 2 x 16,384 x 128 x 2 bytes: 512. So 21 fit.
    (result,) = plan(model(LLAMA_8B, tensor_parallel_size=4, max_num_seqs=8))
    assert mib(result) == {"layers": 3392, "head": 252, "programs": 1280, "kv_blocks": 10752}
    assert (result.block_size, result.num_kv_blocks, result.full_length_requests) == (16384, 21, 2)
    assert result.fewest_devices == 4  # Two hold 7 blocks, and a full context with scratch is 9.


def test_quantized_layers_and_adapter_slots(model):
    # A layer is 208.008, so 210, and the head stays 16-bit. A layer's slots are 8 x 16 x 81,920
    # x 2 bytes: 20, and the head's 8 x 16 x 132,352 x 2 bytes: 32.3, so 34.
    settings = {"quantization": "int8", "enable_lora": True, "max_num_seqs": 3}
    (result,) = plan(model(LLAMA_8B, max_model_len=8192, **settings))
    assert mib(result) == {
        "layers": 6720,
        "head": 1002,
        "adapter_slots": 674,
        "programs": 1024,
        "kv_blocks": 3072,
    }
    assert (result.attention, result.num_kv_blocks, result.full_length_requests) == ("eager", 3, 3)


def test_a_hybrid_gemma(model):
    # A layer has 94,382,592 parameters: 180.02, so 182. The head is 1,280.3, so 1,282. Of 34
    # layers, 29 slide: 58 tensors of 8 x (1,024 + 128) x 4 x 256 x 2 bytes, 18 each. That leaves
    # 6,302, and a block is 10 tensors of 16,384 x 4 x 256 x 2 bytes: 320. So 19 fit.
    (result,) = plan(model(GEMMA_4B, max_num_seqs=8))
    assert mib(result) == {
        "layers": 6188,
        "head": 1282,
        "programs": 1280,
        "sliding_kv": 1044,
        "kv_blocks": 6080,
    }
    assert result.num_kv_blocks == 19


def test_one_that_does_not_fit(model):
    # A layer has 855,654,400 parameters. An eighth of each is 206, and 80 of those pass 16,096.
    (result,) = plan(model(LLAMA_70B, tensor_parallel_size=8, max_num_seqs=4, max_model_len=8192))
    assert (result.fits, result.num_kv_blocks, mib(result)["layers"]) == (False, None, 16480)
    assert result.remedies == ["--tensor-parallel-size 16", "--quantization int8"]


def test_each_remedy_is_enough(model):
    settings = {"max_model_len": 4096, "max_num_seqs": 4, "block_size": 2048}
    (result,) = plan(config := model(LLAMA_8B, **settings))
    assert {"--max-num-seqs 2", "--block-size 1024"} <= set(result.remedies)
    for flag, value in map(str.split, result.remedies):
        change = {flag[2:].replace("-", "_"): int(value) if value.isdigit() else value}
        assert plan(model(LLAMA_8B, **settings | change))[0].fits
    with pytest.raises(LoadError) as refusal:
        Engine(config)
    assert str(refusal.value) == result.problem


@pytest.mark.parametrize(
    ("fields", "settings", "message"),
    [
        (LLAMA_8B, {"prefill_chunk_size": 100}, "--prefill-chunk-size must be a multiple of 64"),
        (LLAMA_8B, {"block_size": 32}, "--block-size must be 1024 or 2048 .* 32768 for flash"),
        (LLAMA_8B, {"npu": "rebel", "block_size": 32768}, "or 16384 for flash attention, not"),
        (LLAMA_8B, {"max_model_len": 1024, "block_size": 512}, "must be 1024 for eager attention,"),
        (LLAMA_8B, {"max_model_len": 40000}, "--max-model-len .* at most 32768 .* try 32768"),
        (LLAMA_8B, {"num_kv_blocks": 8, "max_num_seqs": 2}, "must be from 9 to 16, not 8"),
        (LLAMA_8B, {"tensor_parallel_size": 3}, "one of 1, 2, 4, 8, 16, 32"),
        (LLAMA_8B, {"npu": "host", "tensor_parallel_size": 2}, "must be 1 on the host"),
        (GEMMA_4B | {"sliding_window": 32256}, {"npu": "rebel"}, "at most 32767"),
    ],
)
def test_a_broken_rule_names_the_valid_values(model, fields, settings, message):
    with pytest.raises(LoadError, match=message):
        plan(model(fields, **settings))


@pytest.mark.parametrize("npu", ["host", "atom", "rebel"])
def test_serving_follows_the_plan(tiny, monkeypatch, npu):
    monkeypatch.setattr(host, "available_memory", lambda: (20 if npu == "host" else 500) << 20)
    configs = [ModelConfig(tiny, name=name, npu=npu, max_num_seqs=16) for name in "ab"]
    with Engine(*configs) as engine:
        for each in plan(*configs):
            served = engine.plans[each.model].memory
            guessed = {} if npu == "host" else {"programs": each.memory["programs"]}
            assert served | guessed == each.memory
            assert engine.stats()[each.model].kv_blocks.total == each.num_kv_blocks < 16 * 20


def test_a_lone_request_takes_what_the_roofline_says(model):
    config = model(LLAMA_8B, tensor_parallel_size=4, max_num_seqs=8, max_model_len=4096)
    alone = simulate(config, Traffic(request_rate=1e-4, requests=3, tokens_in=1280, tokens_out=2))
    # Decoding reads the weights and 1,281 tokens' KV. A chunk reads the layers for a little less
    # time than it multiplies them: 128 x 2 / 32e12 against 2 / 256e9.
    layers, head, kv = 32 * 218_112_000, 128256 * 4096, 1281 * 32 * 2 * 8 * 128
    assert alone.estimate.itl_p50_ms == pytest.approx(2e3 * (layers + head + kv) / 256e9 / 4)
    prefill = 1e3 * (1280 * 2 * layers / 32e12 + 2 * head / 256e9) / 4
    assert prefill < alone.estimate.ttft_p50_ms < 1.05 * prefill


def test_load_lengthens_the_queue_and_needs_more_replicas(model):
    config = model(LLAMA_8B, tensor_parallel_size=4, max_num_seqs=8, max_model_len=4096)
    result = simulate(config, Traffic(tokens_out=16, target_rate=100))
    light, *_, heavy = result.sweep
    assert light.output_tok_s == pytest.approx(16 * light.request_rate, rel=0.15)
    assert heavy.output_tok_s == pytest.approx(16 * result.capacity, rel=0.05)
    assert heavy.ttft_p99_ms > 20 * light.ttft_p99_ms
    assert result.replicas - 1 < 100 / (0.8 * result.capacity) <= result.replicas


def test_the_command(model, capsys):
    folder = str(model(LLAMA_8B).model)
    flags = [
        "plan",
        folder,
        "--npu",
        "rebel",
        "--max-num-seqs",
        "4",
        "--simulate",
        "--requests",
        "9",
    ]
    main([*flags, "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert (printed["num_kv_blocks"], printed["simulation"]["replicas"]) == (64, 1)
    main(flags)
    assert "64 of 8,192 tokens" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        main(["plan", folder, "--npu", "atom"])
    assert "--tensor-parallel-size 8" in " ".join(capsys.readouterr().out.split())


QWEN3_EMBEDDER = {
    "model_type": "qwen3",
    "architectures": ["Qwen3Model"],
    "vocab_size": 151669,
    "max_position_embeddings": 32768,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27}
GEMMA_4B_WITH_IMAGES = {
    "model_type": "gemma3",
    "architectures": ["Gemma3ForConditionalGeneration"],
    "text_config": GEMMA_4B,
    "vision_config": SIGLIP | {"num_attention_heads": 16, "image_size": 896, "patch_size": 14},
}


@pytest.mark.parametrize(("npu", "blocks"), [("atom", ("eager", 1)), ("rebel", ("flash", 4))])
def test_a_decoder_that_embeds_has_kv_blocks(model, npu, blocks):
    # 56 tensors of 8 x 32,768 x 128 x 2 bytes.
    (result,) = plan(model(QWEN3_EMBEDDER, npu=npu))
    assert (mib(result)["kv_blocks"], result.attention, result.num_kv_blocks) == (3584, *blocks)


def test_gemma_has_a_second_prefill_program_and_its_tower_can_move(model):
    settings = {"max_num_seqs": 1, "max_model_len": 8192}
    (together,) = plan(model(GEMMA_4B_WITH_IMAGES, **settings))
    assert (together.prefill_chunk_size, mib(together)["programs"]) == (256, 4 * 256)
    (apart,) = plan(model(GEMMA_4B_WITH_IMAGES, device="prefill=3 decode=3 image=1", **settings))
    tower = {"tower": together.memory["tower"], "programs": 256 << 20}
    rest = {name: size - tower.get(name, 0) for name, size in together.memory.items()}
    assert apart.memory_by_device == {1: tower, 3: {n: size for n, size in rest.items() if size}}


def test_models_on_other_devices_take_nothing_from_each_other(model):
    alone = model(LLAMA_8B, max_model_len=4096, block_size=1024, max_num_seqs=2)
    assert [each.fits for each in plan(alone, alone)] == [False, False]
    first, second = plan(alone, replace(alone, device="5"))
    assert (first.num_kv_blocks, second.num_kv_blocks, [*second.memory_by_device]) == (7, 7, [5])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"device": "0", "npu": "host"}, "add --npu"),
        ({"device": "gpu"}, "takes ids"),
        ({"device": "1,1"}, "different devices"),
        ({"device": "0,1"}, "--tensor-parallel-size is 1"),
        ({"device": "image=1"}, "no program 'image'"),
        ({"device": "prefill=0 decode=1"}, "share its KV"),
    ],
)
def test_a_bad_placement(model, settings, cause):
    with pytest.raises(LoadError, match=cause):
        plan(model(LLAMA_8B, **settings))


@pytest.mark.parametrize("lazy", [False, True])
def test_compiled_programs_leave_room_for_more_blocks(tmp_path, monkeypatch, caplog, lazy):
    # Three programs are guessed to take 768 MiB, and really take a few.
    monkeypatch.setitem(NPUS, "atom", replace(NPUS["atom"], memory=(768 + 18) << 20))
    folder = save_checkpoint(tmp_path, num_hidden_layers=1, max_position_embeddings=16384)
    config = ModelConfig(folder, npu="atom", block_size=2048, max_num_seqs=2, lazy=lazy)
    with caplog.at_level("INFO"), Engine(config) as engine:
        engine.generate("hello", SamplingParams(max_tokens=2))
        (served,), (stats,) = engine.plans.values(), engine.stats().values()
    assert (plan(config)[0].num_kv_blocks, served.num_kv_blocks, stats.kv_blocks.total) == (
        12,
        16,
        16,
    )
    assert (
        "16 KV blocks fit beside its compiled programs; the plan's estimate was 12" in caplog.text
    )


def test_a_shared_prefix_shortens_the_wait(model):
    config = model(LLAMA_8B, npu="rebel", max_model_len=8192)
    waits = [
        simulate(
            config, Traffic(tokens_in=4200, tokens_out=2, requests=9, **more)
        ).estimate.ttft_p50_ms
        for more in ({}, {"shared_prefix": 4096})
    ]
    assert waits[1] == pytest.approx(waits[0] / 9, rel=0.3)  # One chunk of nine is left.


def test_a_trace_gives_the_times_the_lengths_and_the_prefixes(model, tmp_path):
    def forecast(*hashes):
        lines = [
            {
                "timestamp": 5000 + 2000 * n,
                "input_length": 1100,
                "output_length": 3 + n,
                "hash_ids": h,
            }
            for n, h in enumerate(hashes)
        ]
        (trace := tmp_path / "trace.jsonl").write_text(
            "\r\n".join(map(json.dumps, lines)), "utf-8-sig"
        )
        return simulate(
            model(LLAMA_8B, npu="rebel", max_model_len=8192), Traffic(trace=trace)
        ).estimate

    apart, shared = forecast([1, 2], [3, 4], [5, 6]), forecast(*[[2**70, 2]] * 3)
    assert (apart.request_rate, apart.output_tok_s) == (0.5, pytest.approx(12 / 4, rel=0.05))
    assert shared.ttft_p50_ms == pytest.approx(apart.ttft_p50_ms / 3, rel=0.1)
    with pytest.raises(LoadError, match="two or more"):
        forecast([1])
    with pytest.raises(LoadError, match=r"Line 2 .* hash_ids"):
        forecast([1], "x")
    with pytest.raises(LoadError, match="leave out --tokens-in"):
        Traffic(trace="any", tokens_in=128)

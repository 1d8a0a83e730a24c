"""A seeded request's tokens and logprobs are the same to the bit, however it comes to be run."""

from dataclasses import replace

import pytest

from npu_engine import Engine, ModelConfig, SamplingParams
from npu_engine.device import _core
from tests.support.batches import run_together
from tests.support.oracle import random_prompt

PARAMS = SamplingParams(max_tokens=60, seed=-7, top_p=0.95, ignore_eos=True, logprobs=3)
MODES = [{}, {"dtype": "float32"}, {"quantization": "int8"}, {"quantization": "int4"}]
MODES += [{"kv_cache_dtype": "int8"}]


# The others mix these sets' parts, and tests/device shows that each of their kernels is invariant.
ISAS = [isa for isa in _core.supported_isas() if isa not in ("avx512vnni", "avx512bw", "avxvnni")]


@pytest.fixture(params=ISAS, autouse=True)
def _every_instruction_set(request, monkeypatch):
    monkeypatch.setenv("NPUSERVE_ISA", request.param)


def crowd(engine):
    """Sixteen requests of mixed lengths and settings. Some end on a block or cross a partition."""
    model = engine.model()
    variations = [{}, {"temperature": 0}, {"frequency_penalty": 0.5}, {"prompt_logprobs": 2}]
    lengths = [1, 15, 16, 17, 31, 32, 33, 64, 96, 127, 128, 129, 200, 230, 256, 257]
    return [
        model.request(random_prompt(length, seed=length), replace(PARAMS, **variations[index % 4]))
        for index, length in enumerate(lengths)
    ]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_alone_among_others_from_the_prefix_cache_and_after_preemption(tiny, mode):
    config = ModelConfig(tiny, **mode)
    with Engine(config, threads=1) as engine:
        alone = [run_together(engine, [request])[0] for request in crowd(engine)]
        assert engine.stats()[str(tiny)].prefix_cache_hits == 0
        again = crowd(engine)
        assert run_together(engine, again) == alone
        assert again[-2].cached_tokens == 224

    with Engine(config, threads=3) as engine:
        assert run_together(engine, crowd(engine)) == alone

    tight = replace(config, block_size=16, num_kv_blocks=21, prefill_chunk_size=23)
    with Engine(tight) as engine:
        assert run_together(engine, crowd(engine)) == alone
        stats = engine.stats()[str(tiny)]
        assert stats.preemptions > 0
        assert stats.kv_cache_usage == 0


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("blocks", [None, 17])
def test_speculation_changes_nothing(tiny, mode, blocks):
    def repetitive(engine):
        # A greedy random model falls into loops, which drafts follow; a cool one strays from them.
        params = replace(PARAMS, max_tokens=200)
        variations = [{"temperature": t} for t in (0, 0.1, 0.2)] + [{"min_tokens": 9, "top_k": 1}]
        return [
            engine.model().request(random_prompt(8, seed) * 8, replace(params, **variation))
            for seed, variation in enumerate(variations * 2)
        ]

    config = ModelConfig(tiny, block_size=16, num_kv_blocks=blocks, **mode)
    with Engine(config) as engine:
        plain = run_together(engine, repetitive(engine))
    with Engine(replace(config, speculative_ngram=True)) as engine:
        assert run_together(engine, repetitive(engine)) == plain
        assert [run_together(engine, [request])[0] for request in repetitive(engine)] == plain
        stats = engine.stats()[str(tiny)]
        assert 32 < stats.accepted_draft_tokens < stats.drafted_tokens

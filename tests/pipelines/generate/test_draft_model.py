from dataclasses import replace

import pytest

from npu_engine import Engine, LoadError, ModelConfig, SamplingParams, StructuredOutputs, plan
from npu_engine.pipelines.decoding import draft_model
from npu_engine.scheduling import draft_budget
from npu_engine.scheduling.draft_budget import DraftBudget
from npu_engine.scheduling.sequence import Sequence
from tests.support import tokenizers
from tests.support.batches import run_together
from tests.support.checkpoints import save_checkpoint
from tests.support.oracle import random_prompt

PARAMS = SamplingParams(max_tokens=90, seed=3, ignore_eos=True, logprobs=2)
VARIATIONS = [
    {"temperature": 0},
    {"temperature": 0.3, "top_p": 0.9},
    {"temperature": 1.0, "top_k": 5},
    {"frequency_penalty": 0.5},
    {"structured_outputs": StructuredOutputs(regex="[a-m ]{200}"), "temperature": 0},
]


@pytest.fixture
def _always_drafting(monkeypatch):
    """Between models this small, drafts would never pay, and a random one is never sure."""
    monkeypatch.setattr(draft_budget, "ALLOWANCE", 1e9)
    monkeypatch.setattr(draft_model, "LEAST_CHANCE", 0)


def answers(engine):
    """One at a time, then in twos, then all together."""

    def requests():
        return [
            engine.model().request(random_prompt(5 + 70 * seed, seed), replace(PARAMS, **variation))
            for seed, variation in enumerate(VARIATIONS)
        ]

    alone = [run_together(engine, [request]) for request in requests()]
    return alone, run_together(engine, requests()[:2]), run_together(engine, requests())


def drafted_share(config, draft):
    with Engine(config) as engine:
        plain = answers(engine)
    with Engine(replace(config, speculative_model=draft)) as engine:
        assert answers(engine) == plain
        (stats,) = engine.stats().values()
    assert stats.kv_cache_usage == 0
    return stats.accepted_draft_tokens / stats.drafted_tokens


@pytest.mark.usefixtures("_always_drafting")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"block_size": 16, "num_kv_blocks": 26, "prefill_chunk_size": 19},
        {"enable_prefix_caching": False, "kv_cache_dtype": "int8", "speculative_ngram": True},
    ],
    ids=str,
)
def test_a_model_that_drafts_for_itself_is_right_and_changes_nothing(tiny, settings):
    # Only a grammar, of which a draft knows nothing, makes it wrong.
    assert drafted_share(ModelConfig(tiny, quantization="int8", **settings), tiny) > 0.8


@pytest.mark.usefixtures("_always_drafting")
def test_a_sliding_window_drafts_as_well(tmp_path):
    folder = save_checkpoint(tmp_path, "mistral", sliding_window=24)
    assert drafted_share(ModelConfig(folder, quantization="int8"), folder) > 0.95


@pytest.mark.usefixtures("_always_drafting")
@pytest.mark.parametrize(
    "sizes", [{"vocab_size": 400}, {"vocab_size": 330}, {"max_position_embeddings": 200}], ids=str
)
def test_wrong_drafts_change_nothing(tiny, tmp_path, sizes):
    assert drafted_share(ModelConfig(tiny), save_checkpoint(tmp_path, seed=1, **sizes)) < 0.2


def test_it_is_planned_with_the_large_model(tiny):
    (alone,), (both,) = plan(ModelConfig(tiny)), plan(ModelConfig(tiny, speculative_model=tiny))
    assert "speculative_model" not in alone.memory
    assert both.memory["speculative_model"] > alone.memory["weights"] / 2


def test_a_model_that_cannot_draft_is_refused(tiny, tmp_path):
    other = save_checkpoint(tmp_path / "other", tokenizer=tokenizers.sentencepiece)
    layers = {"layer_types": ["conv", "full_attention"], "head_dim": ...}
    recurrent = save_checkpoint(tmp_path / "recurrent", "lfm2", **layers)
    for settings, reason in [
        ({"speculative_model": other}, "it has another tokenizer"),
        ({"speculative_model": recurrent}, "it has recurrent layers"),
        ({"speculative_model": tmp_path / "absent"}, "absent"),
        ({"speculative_model": tiny, "npu": "atom"}, "there is no --speculative-model"),
    ]:
        with pytest.raises(LoadError, match=reason):
            Engine(ModelConfig(tiny, **settings))


def speed_with_drafts(accepted, cost):
    """Of 200 tokens, where a plain step takes a second, and drafting adds `cost`."""
    budget, sequence = DraftBudget(), Sequence([])
    tokens = seconds = 0
    while tokens < 200:
        if budget.allows(sequence):
            budget.record_drafts([(sequence, accepted)], 1, 1 + cost)
            tokens, seconds = tokens + 1 + accepted, seconds + 1 + cost
        else:
            budget.record_step([sequence], 1, is_plain=True)
            tokens, seconds = tokens + 1, seconds + 1
    return tokens / seconds


@pytest.mark.parametrize(("accepted", "cost"), [(0, 0.1), (0, 2), (1, 1.5), (3, 5)])
def test_drafts_that_do_not_pay_cost_little(accepted, cost):
    assert 0.95 < speed_with_drafts(accepted, cost) < 1


def test_drafts_that_pay_go_on():
    assert speed_with_drafts(2, 0.25) > 0.95 * 3 / 1.25

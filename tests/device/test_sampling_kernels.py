import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

VOCAB = 1003


def arguments_for(logits, **settings):
    rows = len(logits)
    floats = {"temperature": 1.0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
    integers = {"top_k": 0, "forced": -1, "adjusted": 0}
    arguments = {
        name: torch.full((rows, 1), settings.get(name, default), dtype=dtype)
        for defaults, dtype in ((floats, torch.float32), (integers, torch.int32))
        for name, default in defaults.items()
    }
    masks = torch.randint(-(2**31), 2**31, (2, rows, 1, -(-logits.shape[-1] // 32))).int()
    return arguments | {
        "logits": logits,
        "positions": torch.arange(rows, dtype=torch.int32)[:, None],
        "seed": torch.randint(-(2**63), 2**63 - 1, (rows, 1)),
        "bias": torch.randn_like(logits),
        "seen": masks[0],
        "allowed": masks[1],
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"temperature": 1e-30},
        {"temperature": 0.7},
        {"top_k": 1},
        {"top_k": 40},
        {"top_k": 5000},
        {"top_p": 0},
        {"top_p": 0.9},
        {"min_p": 0.05},
        {"min_p": 1},
        {"temperature": 1.5, "top_k": 200, "top_p": 0.8, "min_p": 0.01},
        {"forced": 7},
        {"adjusted": 1, "repetition_penalty": 1.7, "temperature": 0},
        {"adjusted": 2, "repetition_penalty": 1.7, "temperature": 0},
        {"adjusted": 1, "repetition_penalty": 0.6, "top_p": 0.9},
    ],
    ids=str,
)
def test_sample(kernels, settings):
    kernels.check("sample", atol=0, **arguments_for(3 * torch.randn(64, 1, VOCAB), **settings))


def test_draws_follow_the_distribution_that_transformers_filters(kernels):
    draws, logits = 40_000, 2 * torch.randn(1, 50)
    settings = {"temperature": 1.3, "top_k": 20, "top_p": 0.9, "min_p": 0.1}
    arguments = arguments_for(logits.repeat(draws, 1, 1), **settings)
    arguments["seed"][:] = 5  # One request's draws, position by position.
    tokens, _ = kernels.run("sample", [arguments["forced"]] * 2, **arguments)

    warpers = [TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper, MinPLogitsWarper]
    for warper, value in zip(warpers, settings.values(), strict=True):
        logits = warper(value)(None, logits)
    expected = logits[0].softmax(-1)
    shares = tokens.flatten().bincount(minlength=50) / draws
    assert torch.equal(shares > 0, expected > 0)
    torch.testing.assert_close(shares, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    "settings", [{"temperature": 0}, {}, {"top_p": 0.9, "adjusted": 1}, {"forced": 7}], ids=str
)
@pytest.mark.parametrize("flaw", [0.0, torch.nan])
def test_a_row_that_threads_share_gives_the_same_token(kernels, one_thread, settings, flaw):
    for _ in range(10):
        arguments = arguments_for(3 * torch.randn(1, 1, 13_001), **settings)
        arguments["logits"][0, 0, -1] = flaw
        shared, expected = kernels.compare("sample", **arguments)
        assert shared == expected == one_thread.compare("sample", **arguments)[0]


def test_rows_that_are_not_finite_are_flagged(kernels):
    logits = torch.randn(4, 1, VOCAB)
    logits[0, 0, -1], logits[1, 0, 5] = torch.nan, torch.inf
    arguments = arguments_for(logits, adjusted=1)
    arguments["allowed"][2] = 0
    (_, sound), (_, expected) = kernels.compare("sample", **arguments)
    assert sound.flatten().tolist() == expected.flatten().tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("vocab", [20, VOCAB])
def test_logprobs_with_ties(kernels, vocab):
    logits = (4 * torch.randn(9, 1, vocab)).round()
    tokens = logits.argmax(-1).int()
    arguments = {"logits": logits, "tokens": tokens, "wanted": torch.ones_like(tokens), "count": 20}
    kernels.check("logprobs", **arguments)
    (chosen, _, top), _ = kernels.compare("logprobs", **arguments)
    assert torch.equal(chosen, top[..., 0])

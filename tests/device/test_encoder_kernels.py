import pytest
import torch

from npu_engine.device import ops
from tests.device.test_attention_kernels import History

BIAS = torch.randn(6, 41, generator=torch.Generator().manual_seed(0))


def whole_input(kernels, length, dtype, as_batch):
    """Arguments for the kernel and for the definition, each with a cache that it filled itself."""
    history = History(length, dtype)
    positions = torch.arange(length).view((-1, 1) if as_batch else (1, -1))
    results = []
    for write in (lambda **a: kernels.run("cache_update", [], **a), ops.cache_update):
        update, attend = history._step(history.blank.clone(), positions)
        write(**update)
        results.append(attend | {"kv_end": torch.full_like(attend["positions"], length - 1)})
    return results


@pytest.mark.parametrize("bias", [None, BIAS])
@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 1e-5), (torch.bfloat16, 8e-3)])
@pytest.mark.parametrize("as_batch", [False, True])
def test_attention_both_ways(kernels, bias, dtype, atol, as_batch):
    ours, theirs = whole_input(kernels, 277, dtype, as_batch)
    expected = ops.attention(**theirs, distance_bias=bias)
    (actual,) = kernels.run("attention", [expected], **ours, distance_bias=bias)
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0)


@pytest.mark.parametrize("bias", [None, BIAS])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_weights(kernels, bias, dtype):
    watched = torch.arange(277, dtype=torch.int32)[None] % 2
    extra = {"wants_weights": watched, "heads": torch.tensor([5, 0]).int(), "span": 290}
    ours, theirs = (
        {k: v for k, v in each.items() if k not in ("softcap", "sinks")} | extra
        for each in whole_input(kernels, 277, dtype, as_batch=False)
    )
    expected = ops.attention_weights(**theirs, distance_bias=bias)
    (actual,) = kernels.run("attention_weights", [expected], **ours, distance_bias=bias)
    torch.testing.assert_close(actual[:, 1::2], expected[:, 1::2], atol=1e-5, rtol=0)
    assert (actual[:, ::2] == 77).all()


def test_a_window_counts_back_from_the_query_while_its_kv_end_looks_ahead(kernels):
    history, positions, results = (
        History(300, torch.float32, window=23),
        torch.arange(300)[None],
        [],
    )
    kv_end = torch.where((positions >= 240) & (positions < 280), 279, positions).int()
    for write in (lambda **a: kernels.run("cache_update", [], **a), ops.cache_update):
        update, attend = history._step(history.blank.clone(), positions)
        write(**update)
        results.append(attend | {"kv_end": kv_end})
    expected = ops.attention(**results[1])
    (actual,) = kernels.run("attention", [expected], **results[0])
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    assert not torch.allclose(actual[0, 240:279], history.by_definition()[240:279], atol=0.01)


def packed_inputs(kernels, lengths, window):
    """As `whole_input`, for inputs that lie end to end, each in consecutive blocks."""
    lengths = torch.tensor(lengths)
    history, pages = History(int(lengths.sum()), torch.float32, window=window), -(-lengths // 16)
    positions = torch.cat([torch.arange(length) for length in lengths])[:, None].int()
    ends = (lengths - 1).repeat_interleave(lengths)[:, None].int()
    where = {
        "positions": positions,
        "block_table": (pages.cumsum(0) - pages).repeat_interleave(lengths)[:, None].int(),
        "consecutive": True,
    }
    kv_end = ends.minimum(positions + window - 1) if window else ends
    results = []
    for write in (lambda **a: kernels.run("cache_update", [], **a), ops.cache_update):
        update, attend = history._step(history.blank.clone(), torch.arange(len(ends))[:, None])
        write(**update | where)
        results.append(attend | where | {"kv_end": kv_end})
    return results


@pytest.mark.parametrize(("window", "buckets"), [(0, 7), (23, 1)])
def test_packed_inputs_with_token_biases_and_a_window_on_both_sides(kernels, window, buckets):
    ours, theirs = packed_inputs(kernels, [5, 270], window)
    bias = dict(
        zip(("query_bias", "key_bias"), 4 * torch.randn(2, 275, 1, 6 * buckets), strict=True)
    )
    if buckets > 1:
        bias["distance_buckets"] = torch.randint(buckets, (41,)).int()
    expected = ops.attention(**theirs, **bias)
    (actual,) = kernels.run("attention", [expected], **ours, **bias)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)

    extra = {"wants_weights": torch.ones(275, 1).int(), "heads": torch.tensor([5, 0]).int()}
    extra |= bias | {"span": 290, "distance_bias": None}
    del theirs["softcap"], theirs["sinks"]
    expected = ops.attention_weights(**theirs, **extra)
    (actual,) = kernels.run("attention_weights", [expected], **ours, **extra)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"block_table": torch.full((20, 1), 3).int()}, "block id 4"),
        ({"key_bias": torch.zeros(20, 1, 6), "rows": 19}, "key row 19"),
        (
            {"query_bias": torch.zeros(20, 1, 6), "distance_buckets": torch.ones(3).int()},
            "bucket 1",
        ),
    ],
)
def test_a_block_row_or_bucket_out_of_range_is_refused(kernels, changes, message):
    ours, _ = packed_inputs(kernels, [20], window=0)
    with pytest.raises(ValueError, match=message):
        kernels.run("attention", [ours["queries"]], **ours | changes)


def test_linear_by_head(kernels):
    kernels.check("linear_by_head", x=torch.randn(11, 1, 60), weight=torch.randn(3, 20, 37))


def test_a_kv_end_outside_the_cache_is_refused(kernels):
    ours, _ = whole_input(kernels, 16, torch.float32, as_batch=False)
    ours["kv_end"][0, 3] = 64
    with pytest.raises(ValueError, match="position 64"):
        kernels.run("attention", [ours["queries"]], **ours)


def test_timestamp_filter(kernels):
    logits = torch.randn(40, 1, 1003)
    logits[..., 901:] -= torch.linspace(0, 3, 40)[:, None, None]
    allowed = torch.randint(-(2**31), 2**31, (40, 1, 32)).int()
    (actual,), (expected,) = kernels.compare(
        "timestamp_filter", logits=logits, allowed=allowed, first_timestamp=901
    )
    assert torch.equal(actual, expected)
    assert 5 < (actual[..., :901].amax(-1) < -1e29).sum() < 35

import pytest
import torch

from npu_engine.device import ops


class History:
    """One sequence's queries, keys and values, and scattered blocks to keep them in."""

    def __init__(self, length, dtype, heads=6, kv_heads=2, head_dim=20, block_size=16, **options):
        self.window = options.get("window", 0)
        self.scoring = {"scale": head_dim**-0.5, "softcap": options.get("softcap", 0.0)}
        self.scoring["sinks"] = 3 * torch.randn(heads) if options.get("sinks") else None
        self.queries = 2 * torch.randn(length, heads * head_dim)
        self.keys, self.values = torch.randn(2, length, kv_heads * head_dim)
        blocks = length // block_size + 3
        self.table = torch.randperm(blocks, dtype=torch.int32)
        self.head_dim = head_dim
        # Whatever a block's last user left in it must not matter.
        is_int8 = dtype == torch.uint8
        shape = ops.cache_shape(blocks, kv_heads, block_size, head_dim, is_int8)
        self.blank = torch.full(shape, 255 if is_int8 else torch.nan, dtype=dtype)

    def _step(self, cache, positions, ring=None):
        where = {
            "cache": cache,
            "positions": positions.int(),
            "block_table": self.table[:ring].repeat(len(positions), 1),
            "head_dim": self.head_dim,
            "window": self.window,
        }
        update = {"keys": self.keys[positions], "values": self.values[positions], **where}
        return update, {"queries": self.queries[positions], **self.scoring, **where}

    def by_definition(self):
        update, attend = self._step(self.blank.clone(), torch.arange(len(self.keys))[None])
        ops.cache_update(**update)
        return ops.attention(**attend)[0]

    def by_kernel(self, kernels, chunk, as_batch=False):
        cache, results = self.blank.clone(), []
        ring = -(-(self.window + chunk) // cache.shape[3]) + 1 if self.window else None
        for positions in torch.arange(len(self.keys)).split(chunk):
            update, attend = self._step(
                cache, positions.view((-1, 1) if as_batch else (1, -1)), ring
            )
            kernels.run("cache_update", [], **update)
            (result,) = kernels.run("attention", [attend["queries"]], **attend)
            results.append(result.flatten(0, 1))
        return torch.cat(results)


SHAPES = [
    {"heads": 6, "kv_heads": 2, "head_dim": 20, "block_size": 16},
    {"heads": 2, "kv_heads": 2, "head_dim": 64, "block_size": 48},
    {"heads": 13, "kv_heads": 1, "head_dim": 100, "block_size": 512},
    {"window": 1},
    {"window": 23, "heads": 2, "sinks": True},
    {"window": 256, "softcap": 2.0, "head_dim": 96},
]


@pytest.mark.parametrize("shape", SHAPES)
# The kernel rounds attention weights to the cache's type: 2^-9 of values that reach about 4.
# With int8 its series for the exponential is good to 6e-5.
@pytest.mark.parametrize(
    ("dtype", "atol"), [(torch.float32, 1e-5), (torch.bfloat16, 8e-3), (torch.uint8, 3e-4)]
)
def test_matches_its_definition_across_partitions(kernels, shape, dtype, atol):
    history = History(531, dtype, **shape)
    actual = history.by_kernel(kernels, chunk=100)
    torch.testing.assert_close(actual, history.by_definition(), atol=atol, rtol=0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
def test_prefill_decode_and_drafts_agree_to_the_bit(kernels, one_thread, shape, dtype):
    history = History(531, dtype, **shape)
    whole = history.by_kernel(one_thread, chunk=531)
    assert torch.equal(history.by_kernel(kernels, chunk=37), whole)
    assert torch.equal(history.by_kernel(kernels, chunk=1), whole)
    assert torch.equal(history.by_kernel(kernels, chunk=5, as_batch=True), whole)


def test_an_int8_cache_is_near_a_float_one_and_hides_no_nan(kernels):
    history = History(300, torch.uint8)
    rounded = history.by_kernel(kernels, chunk=100)
    history.keys[200, 3], history.values[250, 25] = torch.nan, torch.inf
    is_finite = history.by_kernel(kernels, chunk=1).isfinite().unflatten(-1, (2, -1)).all(-1)
    assert is_finite.sum(0).tolist() == [200, 250]
    history.blank = torch.zeros(ops.cache_shape(len(history.blank), 2, 16, 20))
    history.keys[200, 3] = history.values[250, 25] = 0
    torch.testing.assert_close(rounded[:200], history.by_definition()[:200], atol=0.1, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("rotated", [20, 6])
def test_a_rotating_write_equals_its_three_steps(kernels, dtype, rotated):
    history, angles = History(37, dtype), torch.randn(1, 37, rotated)
    apart, attend = history._step(history.blank.clone(), torch.arange(37)[None])
    fused = apart | {"cache": history.blank.clone(), "queries": attend["queries"], "angles": angles}
    (queries,) = kernels.run("rotary_cache_update", [fused["queries"]], **fused)
    defined = ops.rotary_cache_update(**fused | {"cache": history.blank.clone()})
    torch.testing.assert_close(queries, defined)
    (apart["keys"],) = kernels.run(
        "rotary", [apart["keys"]], x=apart["keys"], angles=angles, head_dim=20
    )
    kernels.run("cache_update", [], **apart)
    assert torch.equal(fused["cache"].view(torch.uint8), apart["cache"].view(torch.uint8))


@pytest.mark.parametrize("op", ["cache_update", "attention"])
@pytest.mark.parametrize(
    ("block", "position", "message"),
    [(-1, 0, "block id -1"), (4, 0, "block id 4"), (0, -1, "position -1"), (0, 64, "position 64")],
)
def test_nothing_outside_the_cache_is_touched(kernels, op, block, position, message):
    history = History(16, torch.bfloat16)
    history.table[0] = block
    update, attend = history._step(history.blank, torch.zeros(1, 1, dtype=torch.long))
    arguments, like = (update, []) if op == "cache_update" else (attend, [attend["queries"]])
    arguments["positions"][0] = position
    with pytest.raises(ValueError, match=message):
        kernels.run(op, like, **arguments)

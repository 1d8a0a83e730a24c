import pytest
import torch

from npu_engine.device import ops
from npu_engine.device.formats import QUANT_FORMATS
from npu_engine.device.ops.rowwise import ACTIVATIONS
from tests.support.quantized import FORMATS, whole_blocks
from tests.support.quantized import random_matrix as matrix


def projection(x, weights, **fused):
    plain = {"gated": False, "activation": "identity", "norm_weight": None, "eps": 0.0}
    absent = dict.fromkeys(["biases", "lora_a", "lora_b", "lora_ranks"], [None] * len(weights))
    absent |= dict.fromkeys(["adapters", "norm_bias", "residual"])
    return {"x": x, "weights": weights, "centered": False, **plain, **absent, **fused}


@pytest.mark.parametrize("weight_format", FORMATS)
@pytest.mark.parametrize(("columns", "depth"), [(1, 1), (33, 31), (64, 64), (95, 203)])
def test_product_at_every_tile_height(kernels, weight_format, columns, depth):
    depth = whole_blocks(depth, weight_format)
    weight = matrix(columns, depth, weight_format)
    for rows in [*range(1, 19), 25, 49]:
        kernels.check("project", **projection(torch.randn(1, rows, depth), [weight]))


@pytest.mark.parametrize("weight_format", FORMATS)
def test_product_across_bands_and_slabs(kernels, weight_format):
    depth = whole_blocks(1100, weight_format)
    weight = matrix(40, depth, weight_format)
    kernels.check("project", atol=3e-5, **projection(torch.randn(1, 171, depth), [weight]))


@pytest.mark.parametrize(
    "weight_format", ["Q8_0", "Q5_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "MXFP4", "IQ4_NL"]
)
@pytest.mark.parametrize("copies", [1, 5])  # Few rows read the weights as they are packed.
def test_the_largest_sums_do_not_overflow(kernels, weight_format, copies):
    # All alike, a lone spike, and pairs that fill a 16-bit sum in different ways.
    patterns = torch.tensor([[1.0] * 8, [1] + [0] * 7, [1, 1] + [0] * 6, [1, -1] * 4])
    highest = (1 << QUANT_FORMATS[weight_format].bits) - 1
    for code in (0, highest // 2, highest // 2 + 1, highest):
        weight = matrix(40, 512, weight_format, codes=code)
        for x in (patterns, -patterns):
            kernels.check("project", atol=1e-4, **projection(x.repeat(1, copies, 64), [weight]))


@pytest.mark.parametrize(
    "formats",
    [
        ["bfloat16"] * 3,
        ["int4", "int8", "int4"],
        ["Q4_K", "Q8_0", "bfloat16"],
        ["float32", "fp8/float32", "Q6_K"],
    ],
)
def test_siblings_with_biases(kernels, formats):
    weights = [matrix(n, 256, each) for n, each in zip((70, 9, 33), formats, strict=True)]
    biases = [torch.randn(70), None, torch.randn(33)]
    kernels.check("project", **projection(torch.randn(1, 14, 256), weights, biases=biases))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("gated", [False, True])
def test_fused_norm_activation_and_residual(kernels, activation, gated):
    count = 1 + gated
    arguments = projection(
        5 * torch.randn(7, 1, 45),
        [matrix(75, 45, "float32") for _ in range(count)],
        biases=[torch.randn(75) for _ in range(count)],
        gated=gated,
        activation=activation,
        norm_weight=torch.randn(45),
        norm_bias=None if gated else torch.randn(45),
        centered=not gated,
        eps=0.5,
        residual=torch.randn(7, 1, 75),
    )
    kernels.check("project", **arguments)


@pytest.mark.parametrize("weight_format", FORMATS)
def test_a_row_is_the_same_alone_and_on_any_threads(kernels, one_thread, weight_format):
    depth = whole_blocks(303, weight_format)
    x, weights = torch.randn(29, 1, depth), [matrix(95, depth, weight_format)]
    norm = {"norm_weight": torch.randn(depth), "eps": 1e-5, "activation": "silu"}
    (together,), _ = kernels.compare("project", **projection(x, weights, **norm))
    for first, end in [(0, 1), (13, 14), (3, 5), (20, 29)]:
        (apart,), _ = one_thread.compare("project", **projection(x[first:end], weights, **norm))
        assert torch.equal(apart, together[first:end])


def with_adapters(arguments, dtype, ranks):
    """Random ids, and a slot for each rank. Past its rank, a slot's A and B are zero."""
    x, weights = arguments["x"], arguments["weights"]
    slots = []
    for weight in weights:
        a, b = map(torch.zeros, ops.lora_shapes(len(ranks), 40, len(weight), x.shape[-1]))
        for slot, rank in enumerate(ranks):
            a[slot, :rank, : x.shape[-1]].normal_(std=0.1)
            b[slot, :, :rank].normal_(std=0.1)
        slots.append((a.to(dtype), b.to(dtype), torch.tensor(ranks, dtype=torch.int32)))
    lists = zip(
        ("lora_a", "lora_b", "lora_ranks"), map(list, zip(*slots, strict=True)), strict=True
    )
    return arguments | dict(lists, adapters=torch.randint(len(ranks) + 1, x.shape[:2]).int())


@pytest.mark.parametrize("weight_format", ["float32", "bfloat16", "int8", "int4", "Q4_0"])
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("rows", [1, 7, 90])
def test_adapters_are_gathered_by_row(kernels, one_thread, weight_format, gated, rows):
    weights = [matrix(75 if gated else n, 45, weight_format) for n in (75, 20)]
    plain = projection(torch.randn(rows, 1, 45), weights, gated=gated, activation="silu")
    exact = weight_format == "float32"
    arguments = with_adapters(plain, torch.float32 if exact else torch.bfloat16, [3, 0, 16, 40])
    arguments["adapters"][-1] = 4
    # In bfloat16, a value of x A may round the other way: 2^-8 of it, times a weight of B.
    kernels.check("project", atol=1e-5 if exact else 2e-3, **arguments)

    (together, *_), _ = kernels.compare("project", **arguments)
    (base, *_), _ = kernels.compare("project", **plain)
    unchanged = torch.isin(arguments["adapters"], torch.tensor([0, 2]))
    assert torch.equal((together == base).all(-1), unchanged)
    last = arguments | {name: arguments[name][-1:] for name in ("x", "adapters")}
    assert torch.equal(one_thread.compare("project", **last)[0][0], together[-1:])


@pytest.mark.parametrize(
    ("adapter", "rank", "message"), [(2, 8, "adapter id 2"), (1, 49, "rank 49")]
)
def test_nothing_outside_the_slots_is_read(kernels, adapter, rank, message):
    plain = projection(torch.randn(1, 1, 40), [matrix(40, 40, "bfloat16")])
    arguments = with_adapters(plain, torch.bfloat16, [8])
    arguments["adapters"][0], arguments["lora_ranks"][0][0] = adapter, rank
    with pytest.raises(ValueError, match=message):
        kernels.run("project", [torch.empty(1, 1, 40)], **arguments)


def test_padding_rows_are_skipped(kernels):
    arguments = projection(torch.randn(8, 1, 40), [matrix(40, 40, "bfloat16")])
    (whole,), _ = kernels.compare("project", **arguments)
    (partial,) = kernels.run("project", [whole], rows=5, **arguments)
    assert torch.equal(partial[:5], whole[:5])
    assert (partial[5:] == 77).all()


@pytest.mark.parametrize("weight_format", FORMATS)
def test_nan_is_not_hidden_and_stays_in_its_row(kernels, weight_format):
    depth = whole_blocks(64, weight_format)
    x = torch.randn(66, 1, depth)
    x[range(1, 65), 0, range(64)] = torch.nan  # One a row, at each place in turn.
    (out,), _ = kernels.compare("project", **projection(x, [matrix(40, depth, weight_format)]))
    assert out.isnan().all(-1).flatten().tolist() == [False, *[True] * 64, False]


@pytest.mark.parametrize("weight_format", FORMATS)
def test_embedding(kernels, weight_format):
    ids = torch.randperm(77, dtype=torch.int32)[None]
    table = matrix(77, width := whole_blocks(301, weight_format), weight_format)
    kernels.check("embedding", atol=0, ids=ids, weight=table, width=width, scale=1.5)


def test_embedding_refuses_an_id_outside_the_table(kernels):
    ids, weight = torch.tensor([[96]], dtype=torch.int32), matrix(77, 45, "bfloat16")
    with pytest.raises(ValueError, match="token id 96"):
        kernels.run(
            "embedding", [torch.empty(1, 1, 45)], ids=ids, weight=weight, width=45, scale=1.0
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [matrix(40, 100, "bfloat16")]}, "not packed for this depth"),
        ({"weights": [matrix(40, 256, "Q4_K")]}, "blocks do not fill its rows"),
        ({"weights": [matrix(40, 100, "Q4_0")]}, "not packed for this depth"),
        ({"weights": [torch.zeros(40, 40, dtype=torch.uint8)]}, "a format that the device lacks"),
        ({"weights": [matrix(100, 40, "bfloat16")]}, "does not match its output"),
        ({"x": torch.zeros(2, 1, 40, dtype=torch.int32)}, r"'x' is int32 \[2, 40\], not float32"),
        ({"biases": [torch.zeros(39)]}, "'biases.0' holds 39 values, not 40"),
        ({"residual": torch.zeros(1, 1, 40)}, "'residual'"),
        ({"gated": True}, "wrong number of weights"),
        ({"activation": "swoosh"}, "activation is unknown"),
        ({"rows": 3}, "last row 2"),
    ],
)
def test_malformed_instructions_are_refused(kernels, change, message):
    arguments = projection(torch.randn(2, 1, 40), [matrix(40, 40, "bfloat16")]) | change
    with pytest.raises(ValueError, match=message):
        kernels.run("project", [torch.empty(2, 1, 40)], **arguments)

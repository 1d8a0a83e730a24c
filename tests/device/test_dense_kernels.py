import pytest
import torch
from torch.nn import functional

from npu_engine.device.ops import OPS
from npu_engine.device.ops.dense import as_patch_matrix

WINDOWS = [
    {"size": [3, 3], "stride": [1, 1], "padding": [1, 1], "dilation": [1, 1]},
    {"size": [7, 2], "stride": [2, 3], "padding": [3, 0], "dilation": [1, 2]},
    {"size": [1, 1], "stride": [2, 2], "padding": [0, 0], "dilation": [1, 1]},
]
ALONE = {"batch_norm": [], "eps": 0.0, "residual": None, "activation": "identity"}
WHOLE = {"part": 0, "parts": 1}


def convolution(window, channels, dtype=torch.float32):
    torch.manual_seed(0)
    kernels = torch.randn(37, channels, *window["size"]) / (channels * window["size"][0]) ** 0.5
    weight = as_patch_matrix(kernels).to(dtype)
    given = {"x": torch.randn(2, 13, 15, channels), "weight": weight, "bias": torch.randn(37)}
    return kernels, given | window | ALONE | WHOLE


@pytest.mark.parametrize("window", WINDOWS)
def test_the_definition_is_pytorchs_convolution(window):
    kernels, given = convolution(window, 5)
    settings = (window[name] for name in ("stride", "padding", "dilation"))
    expected = functional.conv2d(given["x"].permute(0, 3, 1, 2), kernels, given["bias"], *settings)
    torch.testing.assert_close(OPS["convolve"].definition(**given).permute(0, 3, 1, 2), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("window", "channels"), list(zip(WINDOWS, (19, 3, 40), strict=True)))
def test_convolve(kernels, one_thread, window, channels, dtype):
    _, given = convolution(window, channels, dtype)
    kernels.check("convolve", **given)
    shape = OPS["convolve"].definition(**given).shape
    given |= {"batch_norm": list(torch.rand(4, 37) + 0.5), "eps": 0.1, "activation": "relu"}
    given |= {"residual": torch.randn(shape)}
    kernels.check("convolve", **given)
    assert_parts_make_the_whole(kernels, one_thread, "convolve", given)


def assert_parts_make_the_whole(kernels, one_thread, op, given):
    (whole,), _ = one_thread.compare(op, **given)
    parts = [kernels.run(op, [whole], **given | {"part": n, "parts": 5})[0] for n in range(5)]
    written = torch.stack(parts) != 77
    assert (written.sum(0) == 1).all()
    assert torch.equal((torch.stack(parts) * written).sum(0), whole)


@pytest.mark.parametrize("window", WINDOWS)
def test_max_pool(kernels, window):
    x = torch.randn(2, 9, 11, 21) - 3
    x[0, 0, 0, 0] = torch.nan
    actual, expected = kernels.compare("max_pool", x=x, **window)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("bias", [None, (2, 3, 29, 50), (1, 3, 29, 50), (2, 1, 1, 50)])
@pytest.mark.parametrize("head_dim", [5, 72])
def test_dense_attention(kernels, one_thread, head_dim, bias):
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, tokens, 3 * head_dim) for tokens in (29, 50, 50))
    if bias:
        bias = torch.randn(bias).masked_fill(torch.rand(bias) < 0.3, torch.finfo(q.dtype).min)
    given = {"queries": q, "keys": k, "values": v, "bias": bias, "head_dim": head_dim, "scale": 0.2}
    kernels.check("dense_attention", **given, **WHOLE)
    assert_parts_make_the_whole(kernels, one_thread, "dense_attention", given | WHOLE)


def test_operands_that_do_not_fit_are_refused(kernels):
    _, given = convolution(WINDOWS[0], 4)
    out = [torch.empty(2, 13, 15, 37)]
    for wrong in ({"size": [9, 9]}, {"part": 1}, {"residual": torch.zeros(2, 13, 14, 37)}):
        with pytest.raises(ValueError, match="convolve"):
            kernels.run("convolve", out, **given | wrong)
    x = torch.zeros(1, 4, 8)
    sizes = {"bias": torch.zeros(1, 3, 4, 4), "head_dim": 4, "scale": 1.0}
    with pytest.raises(ValueError, match="bias"):
        kernels.run("dense_attention", [x], queries=x, keys=x, values=x, **sizes, **WHOLE)

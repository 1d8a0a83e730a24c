import pytest
import torch

from npu_engine.device.ops.formula import FUNCTIONS

WIDTH = 37
CODES = {name: code for code, name in enumerate(FUNCTIONS)}


def one_step(function, x, *runs, length=WIDTH, result=3 * WIDTH, is_integer=False):
    """Its memory is two inputs, a shared vector and the output, each of WIDTH."""
    runs = runs or (0, 1, WIDTH, 1, 2 * WIDTH, 1)
    step = [CODES.get(function, function), length, result, *runs, 0, 0, 0, 0][:9]
    return {
        "inputs": [x, torch.randn(len(x), 1, WIDTH).round()],
        "widths": [1 if function in ("sum", "amax") else WIDTH],
        "are_integers": [is_integer],
        "shared": [torch.randn(WIDTH)],
        "scratch": 0,
        "steps": torch.tensor([step], dtype=torch.int32),
    }


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_function(kernels, function):
    x = 2 * torch.randn(9, 1, WIDTH)
    x = x.abs() + 0.1 if function in ("log", "log1p", "sqrt", "rsqrt", "pow") else x
    x[..., :9] = x[..., :9].ceil() if function in ("eq", "lt", "where") else x[..., :9]
    kernels.check("formula", **one_step(function, x))


@pytest.mark.parametrize(("first", "stride"), [(5, 0), (WIDTH - 1, -1)])
def test_a_run_may_have_any_stride(kernels, first, stride):
    kernels.check("formula", **one_step("add", torch.randn(4, 1, WIDTH), first, stride, WIDTH, 1))


def test_integers_go_in_and_out(kernels):
    ids = torch.randint(1 << 24, (4, 1, WIDTH), dtype=torch.int32)
    (copied,), _ = kernels.compare("formula", **one_step("copy", ids, is_integer=True))
    assert torch.equal(copied, ids)


@pytest.mark.parametrize("function", ["maximum", "minimum"])
def test_clamping_does_not_hide_a_nan(kernels, function):
    x = torch.full((1, 1, WIDTH), torch.nan)
    assert kernels.compare("formula", **one_step(function, x))[0][0].isnan().all()


@pytest.mark.parametrize(
    ("function", "runs", "options", "cause"),
    [
        (len(FUNCTIONS), (), {}, "unknown"),
        ("copy", (1, 1), {}, "within one tensor"),
        ("copy", (0, -1), {}, "within one tensor"),
        ("copy", (-1, 0), {}, "within one tensor"),
        ("copy", (0, 2**31 - 1), {}, "within one tensor"),
        ("copy", (), {"result": 3 * WIDTH + 1}, "within one tensor"),
        ("copy", (), {"result": 2 * WIDTH}, "write to an input"),
        ("copy", (), {"length": 0}, "empty"),
    ],
)
def test_a_step_outside_its_memory_is_refused(kernels, function, runs, options, cause):
    x = torch.randn(2, 1, WIDTH)
    with pytest.raises(ValueError, match=cause):
        kernels.run("formula", [x], **one_step(function, x, *runs, **options))

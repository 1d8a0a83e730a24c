"""The row tracer against PyTorch, on arithmetic that is written as models write it."""

import pytest
import torch
from torch.nn import functional

from npu_engine.compiler.rows.graph import UntraceableError
from npu_engine.compiler.rows.replay import Replay
from npu_engine.compiler.rows.tracer import RowTracer

WIDTH = 12


def traced(function, x, context=100):
    tracer = RowTracer(context, {})
    given = {"x": tracer.input("x", WIDTH), "positions": tracer.input("positions")}
    with torch.inference_mode(), tracer:
        row, position = (
            tracer.symbol(given["x"][None]),
            tracer.symbol(given["positions"], torch.long),
        )
        result = tracer.addresses(function(row, position))
    replay = Replay(tracer.graph, given, result)
    return replay(None, None, {"x": x[None], "positions": torch.arange(len(x))[None].int()})[0]


def writes_through_views(x, _):
    y = torch.zeros(1, 3, 4)
    y[:, 1] = x[:, :4]
    y.transpose(1, 2)[:, 2] += x[:, 9:]
    y[..., :2].mul_(x[:, :1])
    return y


def routes_by_group(x, _):
    groups = x.view(1, 3, 4).topk(2)[0].sum(-1).topk(2)[1]
    mask = torch.zeros(1, 3).scatter_(1, groups, 1)[..., None].expand(1, 3, 4).reshape(1, -1)
    ids = x.masked_fill(~mask.bool(), -torch.inf).topk(3)[1]
    return torch.cat([ids, x.softmax(-1).gather(1, ids), torch.arange(12.0)[ids]], -1)


@pytest.mark.parametrize(
    "function",
    [
        writes_through_views,
        routes_by_group,
        lambda x, _: torch.stack([-x[:, 1::2], x[:, ::2]], -1).flatten(1).flip(1) * x,
        lambda x, _: functional.layer_norm(x.view(1, 3, 4), [4]) + functional.softplus(x[:, :4]),
        lambda x, _: x.view(1, 3, 4) @ x.view(1, 4, 3).abs().sqrt(),
        lambda x, _: functional.pad(x.view(1, 6, 2).mean(1), (1, 2), value=3.0).repeat(1, 2),
        lambda x, _: functional.normalize(x) * (x >= 0.5) - x.clamp(-1, 0.3) ** 3,
        lambda x, at: x * (1 + torch.log1p((at - 3) // 2 + 2.0)) + (at * 0.7).long(),
        lambda x, at: x if at.max() < 100 else -x,
    ],
)
def test_it_computes_what_pytorch_does(function):
    x = torch.randn(9, WIDTH)
    expected = [function(row[None], torch.tensor([at])).flatten() for at, row in enumerate(x)]
    torch.testing.assert_close(traced(function, x), torch.stack(expected))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, _: x if x.sum() > 0 else -x, "depend on a token's values"),
        (lambda x, at: x if at < 64 else -x, "position, unless --max-model-len is at most 64"),
        (lambda x, _: x[x > 0], "shapes depend"),
        (lambda x, _: torch.lgamma(x), "lgamma, which the device lacks"),
    ],
)
def test_what_no_program_can_do_is_refused_with_the_reason(function, reason):
    with pytest.raises(UntraceableError, match=reason):
        traced(function, torch.randn(1, WIDTH))

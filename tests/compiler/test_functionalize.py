"""A module that writes in place gives the same result as a program."""

import pytest
import torch
from torch import nn

from npu_engine.compiler.link import link
from npu_engine.compiler.trace import Input, TracedModule
from npu_engine.device.executors import create_executor
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.towers.attention import attend, working_in

SHAPE = (1, 4, 6)


def to_a_slice(x):
    x[:, :2] = x[:, 2:] * 3
    return x


def to_a_row_and_by_index(x):
    x[0, 1] = 7.0
    x[:, torch.arange(1, 3, device=x.device), 2] = x[0, 0, :2]
    return x


def through_a_view(x):
    x.view(2, 12).transpose(0, 1)[3:5].mul_(-2)
    x.chunk(2, -1)[1].tanh_()
    x[..., 0].zero_()
    return x


def behind_an_earlier_view(x):
    view = x.transpose(1, 2)
    x += 1
    x.masked_fill_(x > 2, 0.5)
    return view.reshape(SHAPE) * 2


def beside_attention(x):
    x[:, 0] = 1.0
    heads = x.view(1, 4, 2, 3).transpose(1, 2)
    if not x.is_meta:
        return nn.functional.scaled_dot_product_attention(*[heads] * 3).transpose(1, 2).flatten(2)
    with working_in(torch.float32):
        return attend(nn.Identity(), heads, heads, heads, None)[0].flatten(2) * 1


class Writer(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write = write
        self.calls = nn.Buffer(torch.zeros(1, device="meta"))

    def forward(self, x):
        return self.write(x + 1)


def trace(module):
    inputs = {"x": Input(SHAPE, torch.float32)}
    return TracedModule(nn.ModuleDict({"part": module}), "part", inputs, ["y"], foreign=True)


@pytest.mark.parametrize(
    "write",
    [to_a_slice, to_a_row_and_by_index, through_a_view, behind_an_earlier_view, beside_attention],
)
def test_a_write_in_place_is_kept(write):
    module, x = Writer(write), torch.randn(SHAPE)
    program = link("writer", [trace(module)], {"batch": 1, "tokens": 4})
    loaded = LoadedProgram(program, create_executor("native", 1), {}, {})
    loaded.write("x", x.numpy())
    loaded.run(4)
    torch.testing.assert_close(torch.from_numpy(loaded.read("y")), module(x)[0])


def test_a_write_that_outlives_the_call_is_refused():
    module = Writer(lambda x: x + module.calls.add_(1))
    with pytest.raises(ValueError, match=r"writes to .*calls"):
        trace(module)

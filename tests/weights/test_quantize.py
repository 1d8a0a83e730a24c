import pytest
import torch

from npu_engine.device.formats import INT4_LEVELS, in_groups
from npu_engine.device.quantized import widen
from npu_engine.weights.quantize import convert


def relative_error(approximation, exact):
    return ((approximation - exact).norm() / exact.norm()).item()


def test_int8_is_within_half_a_step_of_its_group():
    weight = torch.randn(50, 96) * torch.logspace(-4, 2, 3).repeat_interleave(32)
    error = in_groups(widen(convert(weight, "int8"), 96) - weight).abs()
    assert (error <= in_groups(weight).abs().amax(-1, keepdim=True) / 127 * 0.505).all()


def test_the_int4_search_beats_plain_rounding():
    weight = torch.randn(300, 1024)
    groups = in_groups(weight)
    scales = groups.gather(-1, groups.abs().argmax(-1, keepdim=True)) / -8
    rounded = (groups / scales).round().clamp(-8, 7) * scales
    searched = widen(convert(weight, "int4"), 1024)
    assert relative_error(searched, weight) < 0.92 * relative_error(rounded, groups)


def test_int4_is_exact_on_its_own_levels():
    weight = torch.tensor(INT4_LEVELS * 2) * torch.tensor([[0.25], [-4.0]])
    assert torch.equal(widen(convert(weight, "int4"), 32), weight)


@pytest.mark.parametrize("weight_format", ["int8", "int4"])
def test_zeros_stay_zero_and_nan_stays_nan(weight_format):
    weight = torch.zeros(2, 40)
    weight[1, 3] = torch.nan
    restored = widen(convert(weight, weight_format), 40)
    assert torch.equal(restored[0], weight[0])
    assert restored[1].isnan().any()

import pytest
import torch

from npu_engine.device import ops
from npu_engine.device.ops.rowwise import ACTIVATIONS

SHAPES = [(1, 1, 1), (3, 1, 17), (1, 130, 203)]


@pytest.mark.parametrize("shape", SHAPES)
def test_add(kernels, shape):
    kernels.check("add", atol=0, x=torch.randn(shape), other=torch.randn(shape))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("heads", [1, 3])
def test_norm(kernels, shape, centered, heads):
    weight, bias = torch.randn(2, shape[-1])
    x = 30 * torch.randn(*shape[:2], heads * shape[-1]) + 10
    kernels.check(
        "norm", x=x, weight=weight, bias=bias if centered else None, eps=1e-2, centered=centered
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_softcap_and_sigmoid_gate(kernels, shape):
    kernels.check("softcap", x=50 * torch.randn(shape), cap=30.0)
    kernels.check("sigmoid_gate", x=torch.randn(shape), gate=3 * torch.randn(*shape[:2], 1))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_over_their_whole_range(kernels, activation):
    x = torch.cat([torch.linspace(-12, 12, 1001), torch.tensor([-1e4, -100, -88, 88, 100, 1e4])])
    x = x.view(1, 1, -1)
    for multiplier in (None, torch.randn_like(x)):
        kernels.check("activate", x=x, activation=activation, multiplier=multiplier)


def test_rotary_angles_far_into_a_context(kernels):
    positions = torch.tensor([[0, 1, 77, 8191, 131071]], dtype=torch.int32)
    kernels.check("rotary_angles", positions=positions, frequencies=torch.rand(11), gain=1.2)


@pytest.mark.parametrize(("head_dim", "pairs"), [(2, 1), (20, 10), (64, 32), (80, 17)])
def test_rotary(kernels, head_dim, pairs):
    angles = ops.rotary_angles(torch.arange(70)[None], torch.rand(pairs), 1.0)
    kernels.check("rotary", x=torch.randn(1, 70, 3 * head_dim), angles=angles, head_dim=head_dim)

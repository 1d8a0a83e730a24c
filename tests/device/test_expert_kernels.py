import pytest
import torch

from npu_engine.device import ops
from tests.support.quantized import random_matrix

EXPERTS, WIDTH, INNER = 7, 45, 37


def routing(x, normalize=True):
    router = {"weight": torch.randn(EXPERTS, WIDTH) / 4, "bias": torch.randn(EXPERTS)}
    return {"x": x, **router, "count": 3, "normalize": normalize}


def mixture(rows, weight_format, limit=0.0, up_format=None):
    x = torch.randn(rows, 1, WIDTH)
    ids, shares = ops.route(**routing(x))
    arguments = {"x": x, "ids": ids, "shares": shares, "inner": INNER, "activation": "silu"}
    for name, shape in {
        "gate": (INNER, WIDTH),
        "up": (INNER, WIDTH),
        "down": (WIDTH, INNER),
    }.items():
        own = weight_format if name != "up" else up_format or weight_format
        arguments[name] = torch.stack([random_matrix(*shape, own) for _ in range(EXPERTS)])
        arguments[f"{name}_bias"] = torch.randn(EXPERTS, shape[0]) if limit else None
    return arguments | {"limit": limit, "alpha": 1.7}


@pytest.mark.parametrize("normalize", [False, True])
def test_route(kernels, normalize):
    kernels.check("route", **routing(torch.randn(1, 50, WIDTH), normalize))


# A hidden value may round the other way, by one step of its format, before the second product.
@pytest.mark.parametrize(
    ("weight_format", "atol"),
    [("float32", 1e-5), ("bfloat16", 3e-3), ("int8", 6e-3), ("int4", 6e-3)],
)
@pytest.mark.parametrize("limit", [0.0, 1.0])
def test_experts_match_and_a_row_is_the_same_alone(kernels, one_thread, weight_format, atol, limit):
    arguments = mixture(50, weight_format, limit)
    kernels.check("experts", atol=atol, **arguments)
    (together,), _ = kernels.compare("experts", **arguments)
    last = arguments | {name: arguments[name][-1:] for name in ("x", "ids", "shares")}
    assert torch.equal(one_thread.compare("experts", **last)[0][0], together[-1:])


def test_gates_and_ups_may_differ_in_format(kernels):
    kernels.check("experts", atol=6e-3, **mixture(50, "Q5_0", up_format="bfloat16"))


@pytest.mark.parametrize("weight_format", ["float32", "bfloat16", "int8", "int4", "MXFP4"])
def test_expert_linear(kernels, weight_format):
    given = mixture(50, weight_format, limit=1.0)
    arguments = {"ids": given["ids"], "weight": given["up"], "bias": given["up_bias"]}
    kernels.check("expert_linear", x=torch.randn(50, 1, 3 * WIDTH), **arguments)


def test_only_routed_experts_are_computed(kernels):
    arguments = mixture(1, "bfloat16")
    idle = [expert for expert in range(EXPERTS) if expert not in arguments["ids"]]
    arguments["down"][idle] = torch.nan
    assert kernels.run("experts", [arguments["x"]], **arguments)[0].isfinite().all()


def test_an_unknown_expert_is_refused(kernels):
    arguments = mixture(1, "bfloat16")
    arguments["ids"][0, 0, 1] = EXPERTS
    with pytest.raises(ValueError, match="expert id 7"):
        kernels.run("experts", [arguments["x"]], **arguments)

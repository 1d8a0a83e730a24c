import pytest
import torch

from npu_engine.device import ops
from npu_engine.device.ops import OPS

HEADS, DEPTH, COLUMNS, ROWS = 4, 7, 45, 12
# A new sequence, and one that goes on from slot 1 and leaves a snapshot in slot 2.
POSITIONS = [*range(5), *range(20, 27)]
SLOTS = [(0, 0)] * 5 + [(1, 2), (2, 2), (2, 3)] + [(3, 3)] * 4


def rows_of(width):
    return torch.randn(ROWS, 1, width) / 2


def arguments_of(kind):
    where = {
        "slots": torch.tensor(SLOTS, dtype=torch.int32)[:, None],
        "positions": torch.tensor(POSITIONS, dtype=torch.int32)[:, None],
    }
    if kind == "convolution":
        weights = {"weight": torch.randn(300, 1, 4), "bias": torch.randn(300), "activation": "silu"}
        state = torch.randn(ops.state_shape(4, 1, 3, 300))
        return "causal_conv", {"x": rows_of(300), **weights, "state": state, **where}
    return "linear_attention", {
        "values": rows_of(HEADS * COLUMNS),
        "keys": rows_of(2 * DEPTH),
        "queries": rows_of(2 * DEPTH),
        "decay": rows_of(HEADS * (DEPTH if kind == "decay by dimension" else 1)).sigmoid(),
        "beta": None if kind == "mamba 2" else rows_of(HEADS).sigmoid(),
        "heads": HEADS,
        "state": torch.randn(ops.state_shape(4, HEADS, DEPTH, COLUMNS)),
        **where,
    }


@pytest.fixture(params=["convolution", "mamba 2", "delta rule", "decay by dimension"])
def case(request):
    op, arguments = arguments_of(request.param)
    arguments["state"][0] = torch.nan  # What an earlier sequence left must not matter.
    return op, arguments


def run(kernels, op, arguments):
    return kernels.run(op, [next(iter(arguments.values()))], **arguments)[0]


def test_results_and_states_match_the_definition(kernels, case):
    op, arguments = case
    twin = arguments | {"state": arguments["state"].clone()}
    for _ in range(2):  # The second time starts from the states that the first left.
        expected = OPS[op].definition(**twin)
        torch.testing.assert_close(run(kernels, op, arguments), expected, atol=1e-5, rtol=1e-5)
        twin["slots"][5, 0, 0], twin["positions"][:5] = 2, 9


def test_a_token_at_a_time_gives_the_same_bits(kernels, one_thread, case):
    op, arguments = case
    twin = arguments | {"state": arguments["state"].clone()}
    together = run(kernels, op, arguments)
    for row in range(ROWS):
        by_row = {n: x for n, x in twin.items() if torch.is_tensor(x) and n not in OPS[op].shared}
        single = twin | {name: x[row : row + 1] for name, x in by_row.items()}
        assert torch.equal(run(one_thread, op, single)[0], together[row])
    assert torch.equal(twin["state"], arguments["state"])


@pytest.mark.parametrize("slot", [-1, 4])
def test_a_slot_outside_the_state_is_refused(kernels, case, slot):
    op, arguments = case
    arguments["slots"][-1, 0, 1] = slot
    with pytest.raises(ValueError, match="state slot"):
        run(kernels, op, arguments)

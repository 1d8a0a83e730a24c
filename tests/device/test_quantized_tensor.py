import pytest
import torch

from npu_engine.device.quantized import QuantizedTensor, widen
from tests.support.quantized import random_matrix

MOVING_ROWS = [
    lambda x: x[3:9:2],
    lambda x: x[[5, 0, 5]],
    lambda x: x.chunk(3)[1],
    lambda x: x.split([4, 8])[1].contiguous().clone(),
    lambda x: torch.cat([x[6:], x[:6]]),
    lambda x: torch.stack([x, x[torch.arange(11, -1, -1)]], 1)[:, 1],
    lambda x: x.reshape(2, 3, 2, -1).swapaxes(1, 2).reshape(x.shape),
    lambda x: x.view(2, 6, 70).permute(1, 0, 2).flatten(0, 1),
    lambda x: x.T.contiguous().t(),
    lambda x: x[None].mT.mT[:, 1::2].unbind()[0],
]
REACHING_INTO_ROWS = [
    lambda x: x[:, 1:],
    lambda x: x[:, [1, 0]],
    lambda x: x[x > 0],
    lambda x: x.T[2:],
    lambda x: x.view(-1, 35),
    lambda x: x.view(2, 6, 70).permute(2, 0, 1),
    lambda x: torch.cat([x, x], 1),
    lambda x: torch.stack([x, x], -1),
    lambda x: torch.cat([x, torch.ones(1, 70)]),
    lambda x: torch.cat([x, x.T.reshape(x.shape)]),
    lambda x: x * 2,
    lambda x: x.bfloat16(),
]


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("op", MOVING_ROWS + REACHING_INTO_ROWS)
def test_it_acts_as_its_floats_would(op, inference):
    with torch.inference_mode(inference):
        matrix = random_matrix(12, 70, "Q5_0")
        result = op(matrix)
        assert isinstance(result, QuantizedTensor) == (op in MOVING_ROWS)
        assert torch.equal(widen(result), op(widen(matrix)).float())


def test_other_formats_are_joined_as_floats():
    parts = [random_matrix(2, 64, name) for name in ("Q4_0", "IQ4_NL")]
    assert torch.equal(torch.cat(parts), torch.cat(list(map(widen, parts))))


def test_a_change_in_place_is_not_lost_unseen():
    with pytest.raises(TypeError, match="in place"):
        random_matrix(2, 64, "Q4_0").mul_(2)


def test_bytes_of_the_wrong_size_are_refused():
    matrix = random_matrix(2, 64, "Q4_0")
    with pytest.raises(ValueError, match="is not Q4_0"):
        QuantizedTensor(matrix.blocks, matrix.format, 65)

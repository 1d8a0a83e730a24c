"""The inputs that a stack of layers is traced with, in an encoder or a decoder."""

from collections.abc import Mapping

import torch

from npu_engine.compiler.trace import Input, Segment
from npu_engine.models.spec import ModelSpec
from npu_engine.models.stack import Body, Network

ROWS = ("batch", "tokens")
INT, FLOAT = Input(ROWS, torch.int32), Input(ROWS, torch.float32)


def vectors(width: int) -> Input:
    return Input((*ROWS, width), torch.float32)


def body_segment(
    network: Network,
    path: str,
    spec: ModelSpec,
    table_widths: Mapping[str, int],
    others: Mapping[str, Input] | None = None,
) -> Segment:
    """From "embeddings" to "hidden", and whatever else was compiled in."""
    body = network.get_submodule(path)
    assert isinstance(body, Body)
    flags = {
        "horizons": spec.joint or not spec.causal,
        "source_ends": spec.encoder,
        "watched": body.weights,
    }
    inputs = {
        "embeddings": vectors(spec.width),
        "positions": INT,
        **(others or {}),
        **({"given_angles": vectors(2 * len(spec.rotary_axes))} if spec.rotary_axes else {}),
        **{name: INT for name, present in flags.items() if present},
        **{name: Input(("batch", width), torch.int32) for name, width in table_widths.items()},
    }
    return Segment(network, path, inputs, ["hidden", *body.states, *body.weights])

"""The inputs that a stack of layers is traced with, in an encoder or a decoder."""

from collections.abc import Mapping

import torch

from npu_engine.compiler.trace import Input, TracedModule
from npu_engine.models.attention import STATE_TABLE
from npu_engine.models.stack import Network, Stack

ROWS = ("batch", "tokens")
INT, FLOAT = Input(ROWS, torch.int32), Input(ROWS, torch.float32)


def vectors(width: int) -> Input:
    return Input((*ROWS, width), torch.float32)


def trace_body(
    network: Network,
    path: str,
    table_widths: Mapping[str, int],
    others: Mapping[str, Input] | None = None,
    output: str = "hidden",
) -> TracedModule:
    """From "embeddings" to `output`, and whatever else was compiled in."""
    stack = network.get_submodule(path.removesuffix("body").rstrip("."))
    assert isinstance(stack, Stack)
    spec, body = stack.spec, stack.body
    inputs = {
        "embeddings": vectors(spec.width),
        "positions": INT,
        **({} if spec.causal else {"kv_end": INT}),
        **({"window_end": INT} if not spec.causal and spec.longest_window else {}),
        **({"wants_weights": INT} if body.weights else {}),
        **(others or {}),
        **{name: Input(("batch", width), torch.int32) for name, width in table_widths.items()},
    }
    if STATE_TABLE in inputs:
        inputs[STATE_TABLE] = Input((*ROWS, 2), torch.int32)
    return TracedModule(network, path, inputs, [output, *body.states, *body.weights])

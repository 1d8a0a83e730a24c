"""Makes a plain PyTorch function a device op: its definition, and a node that export keeps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

NAMESPACE = "npuserve"

Definition = TypeVar("Definition", bound=Callable[..., Any])


@dataclass(frozen=True)
class Op:
    definition: Callable[..., Any]
    matrices: tuple[str, ...]  # Arguments that are weight matrices, which an executor lays out.
    shared: tuple[str, ...]  # Its other arguments, or "out", that have no row for each token.
    mutates: tuple[str, ...]
    returns_several: bool

    def drop_padding(
        self, arguments: dict[str, Any], outputs: list[Tensor], rows: int
    ) -> tuple[dict[str, Any], list[Tensor]]:
        """Cut [batch, tokens, ...] tensors down to the real rows. One of the two sizes is 1."""

        def cut(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(cut, value))
            return value[:rows, :rows] if isinstance(value, Tensor) else value

        whole = self.matrices + self.shared
        kept = {n: v if n in whole else cut(v) for n, v in arguments.items()}
        return kept, outputs if "out" in whole else cut(outputs)


OPS: dict[str, Op] = {}
_library = torch.library.Library(NAMESPACE, "DEF")


def device_op(
    result: Callable[..., Any],
    *,
    matrices: tuple[str, ...] = (),
    shared: tuple[str, ...] = (),
    mutates: tuple[str, ...] = (),
) -> Callable[[Definition], Definition]:
    """`result` takes the op's leading arguments, and gives empty tensors shaped like its result."""

    def register(definition: Definition) -> Definition:
        name = definition.__name__
        schema = torch.library.infer_schema(definition, mutates_args=mutates)
        _library.define(name + schema)
        _library.impl(name, definition, "CPU")
        torch.library.register_fake(f"{NAMESPACE}::{name}", result, lib=_library)
        returns_several = not schema.endswith(("-> Tensor", "-> ()"))
        OPS[name] = Op(definition, matrices, shared + mutates, mutates, returns_several)
        return cast(Definition, getattr(getattr(torch.ops, NAMESPACE), name).default)

    return register


def like_first(x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x)


def rows_of(x: Tensor, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """[batch, tokens, width]"""
    return x.new_empty((*x.shape[:2], width), dtype=dtype)

"""Finds each of a transformers checkpoint's tensors among a GGUF file's."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, product
from typing import Any

from gguf import MODEL_ARCH_NAMES, get_tensor_name_map
from torch import Tensor

from npu_engine.weights.gguf.metadata import UnsupportedError
from npu_engine.weights.gguf.stored import StoredTensor

Config = dict[str, Any]
# Takes the config and the stored tensors. It moves only whole rows of a matrix where it can, so
# that quantized blocks stay as they are.
Undo = Callable[..., Tensor]

_MAX_NAMES = 1 << 18


def unchanged(_: Config, tensor: Tensor) -> Tensor:
    return tensor


@dataclass(frozen=True)
class Module:
    """A module with a weight and perhaps a bias, or one tensor. A file need not have it."""

    name: str  # transformers'. "{}" stands for a layer's number, and "*" for an expert's.
    undo: Undo = unchanged
    # GGUF's names, where the converter does not simply look `name` up in the `gguf` package.
    stored: tuple[str, ...] = ()


@dataclass(frozen=True)
class Original:
    """How one of the checkpoint's tensors is made."""

    parts: Sequence[StoredTensor]
    undo: Undo


def modules(*entries: str | Module) -> list[Module]:
    return [Module(each) if isinstance(each, str) else each for each in entries]


def in_layers(prefix: str, *entries: str | Module) -> list[Module]:
    """`prefix` is the checkpoint's list of layers."""
    return [
        replace(
            each,
            name=f"{prefix}.{{}}.{each.name}",
            stored=tuple(f"blk.{{}}.{name}" for name in each.stored),
        )
        for each in modules(*entries)
    ]


def find_originals(
    architecture: str, table: Iterable[Module], tensors: Mapping[str, StoredTensor], config: Config
) -> dict[str, Original]:
    """By transformers' names. Every one of `tensors` must have a place."""
    table = list(_with_stored_names(architecture, table))
    layers = range(config["num_hidden_layers"])
    tensors = _unfused(tensors, {name for module in table for name in module.stored}, config)
    originals: dict[str, Original] = {}
    unused = set(tensors)
    for module, kind in product(table, (".weight", ".bias", "")):
        for layer in layers if "{}" in module.name else [0]:
            stored = [name.format(layer) + kind for name in module.stored]
            if all(name in tensors for name in stored):
                unused -= {*stored}
                original = Original([tensors[n] for n in stored], partial(module.undo, config))
                originals |= _by_expert(module.name.format(layer) + kind, original, stored[0])
            if len(originals) > _MAX_NAMES:
                raise ValueError("it has too many experts")
    if unused:
        more = f" and {len(unused) - 1} more" if len(unused) > 1 else ""
        raise UnsupportedError(
            f"holds the tensor {min(unused)!r:.100}{more}, which the {architecture} model in its "
            "metadata has no place for"
        )
    return originals


def _with_stored_names(architecture: str, table: Iterable[Module]) -> Iterator[Module]:
    known = {name: each for each, name in MODEL_ARCH_NAMES.items()}
    name_map = get_tensor_name_map(known[architecture], 1)
    for module in table:
        if module.stored:
            yield module
            continue
        # The map has BERT's names without their first part.
        name = module.name.format(0)
        if found := name_map.get_name(name) or name_map.get_name(name.partition(".")[2]):
            yield replace(module, stored=(found.replace("blk.0.", "blk.{}."),))


def _by_expert(name: str, original: Original, stored: str) -> dict[str, Original]:
    if "*" not in name:
        return {name: original}
    (stack,) = original.parts
    if len(stack.shape) != 3 or stack.shape[0] > _MAX_NAMES:
        raise ValueError(f"{stored} has the shape {list(stack.shape)}, and is no stack of experts")
    return {
        name.replace("*", str(index)): Original([stack.expert(index)], original.undo)
        for index in range(stack.shape[0])
    }


def _attention_parts(config: Config, rows: int) -> dict[str, int]:
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads") or heads
    head_dim = rows // (heads + 2 * kv_heads)
    return {"attn_q": heads * head_dim} | dict.fromkeys(("attn_k", "attn_v"), kv_heads * head_dim)


def _delta_net_parts(config: Config, rows: int) -> dict[str, int]:
    gate = config.get("linear_num_value_heads", 0) * config.get("linear_value_head_dim", 0)
    return {"attn_qkv": rows - gate, "attn_gate": gate}


def _halves(*names: str) -> Callable[[Config, int], dict[str, int]]:
    return lambda _, rows: dict.fromkeys(names, rows // 2)


# What the converter may join so that llama.cpp multiplies once, and the rows of each part.
_FUSED = {
    "attn_qkv": _attention_parts,
    "attn_qkv_gate": _delta_net_parts,
    "ffn_gate_up_exps": _halves("ffn_gate_exps", "ffn_up_exps"),
    "ssm_beta_alpha": _halves("ssm_beta", "ssm_alpha"),
}


def _unfused(
    tensors: Mapping[str, StoredTensor], wanted: set[str], config: Config
) -> dict[str, StoredTensor]:
    """Splits those that the original did not have in one piece."""
    result = dict(tensors)
    layers = range(config["num_hidden_layers"])
    for fused, layer, kind in product(_FUSED, layers, ("weight", "bias")):
        name = f"blk.{layer}.{fused}.{kind}"
        if name not in tensors or f"blk.{{}}.{fused}" in wanted:
            continue
        tensor = result.pop(name)
        rows = tensor.shape[-2:][0]
        parts = _FUSED[fused](config, rows)
        if sum(parts.values()) != rows or min(parts.values()) < 1:
            raise ValueError(f"{name} has {rows} rows, which contradicts its metadata")
        for (part, size), stop in zip(parts.items(), accumulate(parts.values()), strict=True):
            if (part_name := f"blk.{layer}.{part}.{kind}") in result:
                raise ValueError(f"it has both {name} and {part_name}")
            result[part_name] = tensor.outputs(stop - size, stop)
    return result

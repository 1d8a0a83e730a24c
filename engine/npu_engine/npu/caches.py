"""The shapes of KV caches."""

from collections.abc import Mapping

from torch import nn

from npu_engine.config import ModelConfig
from npu_engine.device import ops
from npu_engine.device.arrays import Array, Buffer, allocate, round_up
from npu_engine.models.attention import KvLayer
from npu_engine.models.encoder import Encoder
from npu_engine.models.spec import AttentionSpec

_DTYPES = {"float32": "float32", "bfloat16": "uint16", "int8": "uint8"}


def cache_buffer(spec: AttentionSpec, kv_format: str, blocks: int, positions: int) -> Buffer:
    """One layer's, for blocks of at least that many positions."""
    dtype = _DTYPES[kv_format]
    sizes = (blocks, spec.kv_heads, round_up(positions, ops.PAGE), spec.head_dim)
    return Buffer(ops.cache_shape(*sizes, is_int8=kv_format == "int8"), dtype)


def caching_layers(module: nn.Module, prefix: str) -> dict[str, KvLayer]:
    """By the name of the cache. Of layers that share one, only the first is given."""
    layers = dict(module.named_modules(prefix=prefix))
    owners = {
        name: layers[name.rpartition(".")[0]]
        for name, _ in module.named_buffers(prefix)
        if name.endswith(".cache")
    }
    return {name: each for name, each in owners.items() if isinstance(each, KvLayer)}


def encoder_caches(
    encoder: Encoder, config: ModelConfig, blocks: int, positions: int, prefix: str = ""
) -> dict[str, Buffer]:
    """Working memory, which holds only the batch that is running."""
    layers = caching_layers(encoder, prefix).items()
    return {
        n: cache_buffer(each.spec, config.float_format, blocks, positions) for n, each in layers
    }


def allocate_caches(buffers: Mapping[str, Buffer]) -> dict[str, Array]:
    # With huge pages, all layers would fault one in on the same step, and stall it.
    return {name: b.view(allocate(b.nbytes, huge_pages=False)) for name, b in buffers.items()}

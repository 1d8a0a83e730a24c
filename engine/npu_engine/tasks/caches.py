"""The shapes of KV caches."""

from collections.abc import Mapping

import torch

from npu_engine.config import ModelConfig
from npu_engine.device import ops
from npu_engine.device.arrays import Array, Buffer, allocate, dtype_name, round_up
from npu_engine.models.encoder import Encoder
from npu_engine.models.spec import ModelSpec


def cache_buffer(spec: ModelSpec, config: ModelConfig, blocks: int, positions: int) -> Buffer:
    """One layer's, for blocks of at least that many positions."""
    shape = ops.cache_shape(blocks, spec.kv_heads, round_up(positions, ops.PAGE), spec.head_dim)
    return Buffer(shape, dtype_name(getattr(torch, config.float_format)))


def encoder_caches(
    encoder: Encoder, config: ModelConfig, blocks: int, positions: int, prefix: str = ""
) -> dict[str, Buffer]:
    """Working memory, which holds only the batch that is running."""
    names = [name for name, _ in encoder.named_buffers(prefix) if name.endswith(".cache")]
    return dict.fromkeys(names, cache_buffer(encoder.spec, config, blocks, positions))


def allocate_caches(buffers: Mapping[str, Buffer]) -> dict[str, Array]:
    # With huge pages, all layers would fault one in on the same step, and stall it.
    return {name: b.view(allocate(b.nbytes, huge_pages=False)) for name, b in buffers.items()}

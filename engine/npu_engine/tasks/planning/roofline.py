"""Estimates a call's time: each part takes as long as its arithmetic or its reading, if longer."""

from collections import Counter

import numpy as np
from torch import nn

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Array
from npu_engine.device.formats import GROUP, GROUP_BYTES
from npu_engine.device.npus import Peak
from npu_engine.models.decoder import Decoder
from npu_engine.models.feed_forward import ExpertStack
from npu_engine.models.stack import Network
from npu_engine.tasks.planning.npu_memory import (
    BITS,
    count_parameters,
    head_parameters,
    kv_token_bytes,
    tower_parameters,
)


class Roofline:
    """Devices share the work perfectly, and nothing else takes time."""

    def __init__(self, network: Network, config: ModelConfig, peak: Peak) -> None:
        self._config, self._peak, self._spec = config, peak, network.spec
        self._head = head_parameters(network)
        body, self._tower = getattr(network, "body", nn.Identity()), tower_parameters(network)
        stacks = [each for each in body.modules() if isinstance(each, ExpertStack)]
        self._routed = sum(map(count_parameters, stacks))
        self._dense = count_parameters(body) - self._routed
        self._windows = Counter(map(self._spec.window_of, self._spec.layers))
        encoder = network.encoder if isinstance(network, Decoder) else None
        self._encoder = encoder and Roofline(encoder, config, peak)

    def seconds(self, program: str, bucket: int, lengths: Array) -> float:
        """`lengths` holds how many positions each real row attends to."""
        kind = program.partition("_")[0]
        if kind == "encode" and self._encoder:
            return self._encoder.seconds(program, bucket, lengths)
        rows = len(lengths) if self._config.on_host else bucket  # Only the host skips padding.
        total = 0.0
        if kind in ("prefill", "decode", "encode"):
            total += self._layers(rows) + self._attention(lengths, shares_kv=kind != "decode")
        if kind in ("head", "decode", "readout"):
            is_quantized = self._config.on_host and self._config.quantization is not None
            total += self._product(self._head, self._head * rows, "int8" if is_quantized else None)
        if kind in ("image", "media", "text"):  # As if each of a tower's weights met each row.
            total += self._product(self._tower, self._tower * rows, None)
        return total / self._config.tensor_parallel_size

    def _layers(self, rows: int) -> float:
        experts = self._spec.experts
        share = experts.chosen / experts.count if experts else 0
        read = self._dense + self._routed * (1 - (1 - share) ** rows)
        multiplied = (self._dense + self._routed * share) * rows
        return self._product(read, multiplied, self._config.quantization)

    def _product(self, weights: float, multiplications: float, quantized: str | None) -> float:
        peak, name = self._peak, quantized or self._config.float_format
        with_scales = {str(each): size / GROUP for each, size in GROUP_BYTES.items()}
        width = with_scales[name] if self._config.on_host else BITS[name] / 8
        ops = peak.quantized_ops if quantized else peak.float_ops
        return max(weights * width / peak.bytes_read, 2 * multiplications / ops)

    def _attention(self, lengths: Array, shares_kv: bool) -> float:
        spec, config, peak = self._spec, self._config, self._peak
        spans = [(np.minimum(lengths, w or spec.context), n) for w, n in self._windows.items()]
        if spec.encoder:
            spans.append((np.full(len(lengths), spec.encoder.context), len(spec.layers)))
        token_bytes = 2 * kv_token_bytes(spec, config) * config.tensor_parallel_size
        return sum(
            layers
            * max(
                float(seen.max() if shares_kv else seen.sum()) * token_bytes / peak.bytes_read,
                float(seen.sum()) * 4 * spec.heads * spec.head_dim / peak.float_ops,
            )
            for seen, layers in spans
        )

"""Estimates a call's time: each part takes as long as its arithmetic or its reading, if longer."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from torch import nn

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Array
from npu_engine.device.formats import QUANT_FORMATS, code_bits, weight_bytes
from npu_engine.device.program import Program, multiplications
from npu_engine.models.attention import CrossAttention, KvLayer
from npu_engine.models.decoder import Decoder
from npu_engine.models.feed_forward import ExpertStack
from npu_engine.models.stack import Network
from npu_engine.npu.memory import (
    count_parameters,
    head_parameters,
    kv_token_bytes,
)
from npu_engine.npu.profiles import Peak


class _AttentionCost(NamedTuple):
    kv_bytes: int  # For each position that is attended to, as are the operations.
    operations: int
    least: int  # Positions that a row attends to.
    most: int


def _tower_work(program: Program, network: Network) -> tuple[int, int]:
    """The weights that it reads, and its multiplications."""
    whole = [each for each in program.instructions if not each.arguments.get("part")]
    read = {tensor for each in whole for tensor in each.reads()}
    weights = sum(each.numel() for name, each in network.named_parameters() if name in read)
    return weights, sum(multiplications(each, program.buffers) for each in whole)


class Roofline:
    """Devices share the work perfectly, and nothing else takes time."""

    def __init__(
        self,
        network: Network,
        config: ModelConfig,
        peak: Peak,
        layer_format: str,
        programs: Iterable[Program] = (),
    ) -> None:
        self._quantized = layer_format if layer_format in QUANT_FORMATS else None
        self._config, self._peak = config, peak
        self._head = head_parameters(network)
        body = getattr(network, "body", nn.Identity())
        self._towers = {
            p.name: _tower_work(p, network) for p in programs if "features" in p.outputs
        }
        # For each stack of experts: its parameters, and the share of those that a row uses.
        stacks = (each for each in body.modules() if isinstance(each, ExpertStack))
        self._experts = Counter((count_parameters(each), each.share) for each in stacks)
        self._dense = count_parameters(body) - sum(size for size, _ in self._experts.elements())
        self._attentions = Counter(
            _AttentionCost(
                kv_bytes=2 * kv_token_bytes(m.spec, config) * config.tensor_parallel_size,
                operations=4 * m.spec.heads * m.spec.head_dim,
                least=m.kv_context if isinstance(m, CrossAttention) else 0,
                most=m.window or m.kv_context,
            )
            for m in body.modules()
            if isinstance(m, KvLayer)
        )
        encoder = network.encoder if isinstance(network, Decoder) else None
        self._encoder = encoder and Roofline(encoder, config, peak, layer_format)

    def seconds(
        self, program: str, bucket: int, lengths: Array, ends: Array | None = None
    ) -> float:
        """`lengths` holds how many positions each real row attends to.

        `ends` holds the same for each sequence's last row, if a prefill has several sequences.
        """
        kind = program.partition("_")[0]
        if kind == "encode" and self._encoder:
            return self._encoder.seconds(program, bucket, lengths)
        rows = len(lengths) if self._config.on_host else bucket  # Only the host skips padding.
        total = 0.0
        if kind in ("prefill", "decode", "encode"):
            if ends is None:
                ends = lengths if kind == "decode" else lengths.max(keepdims=True)
            total += self._layers(rows) + self._attention(lengths, ends)
        if kind in ("head", "decode", "readout"):
            is_quantized = self._config.on_host and self._quantized is not None
            total += self._product(self._head, self._head * rows, "int8" if is_quantized else None)
        if program in self._towers:
            total += self._product(*self._towers[program], None)
        return total / self._config.tensor_parallel_size

    def _layers(self, rows: int) -> float:
        read, multiplied = float(self._dense), float(self._dense * rows)
        for (size, share), layers in self._experts.items():
            read += layers * size * (1 - (1 - share) ** rows)
            multiplied += layers * size * share * rows
        return self._product(read, multiplied, self._quantized)

    def _product(self, weights: float, multiplications: float, quantized: str | None) -> float:
        peak, name = self._peak, quantized or self._config.float_format
        width = weight_bytes(name) if self._config.on_host else code_bits(name) / 8
        ops = peak.quantized_ops if quantized else peak.float_ops
        return max(weights * width / peak.bytes_read, 2 * multiplications / ops)

    def _attention(self, lengths: Array, ends: Array) -> float:
        """A sequence's KV is read once, however many rows it has."""
        total, peak = 0.0, self._peak
        for cost, layers in self._attentions.items():
            read, scored = (float(x.clip(cost.least, cost.most).sum()) for x in (ends, lengths))
            reading = read * cost.kv_bytes / peak.bytes_read
            total += layers * max(reading, scored * cost.operations / peak.float_ops)
        return total

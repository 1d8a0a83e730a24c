"""What a network's tensors take on each of an NPU's devices."""

from collections.abc import Iterable, Mapping
from typing import get_args

from torch import nn

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import round_up
from npu_engine.device.formats import WeightFormat, code_bits
from npu_engine.models.decoder import Decoder
from npu_engine.models.layers import Linear
from npu_engine.models.spec import AttentionSpec, StackSpec
from npu_engine.models.stack import Network
from npu_engine.npu.profiles import ALIGNMENT, LANES


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def head_parameters(network: Network) -> int:
    if isinstance(network, Decoder):
        if "head.logits" not in network.linears:
            return count_parameters(network.head)
        vocabulary, width = network.linears["head.logits"].weight.shape
        return round_up(vocabulary, LANES) * width
    return count_parameters(getattr(network, "readout", nn.Identity()))


def weight_memory(
    network: Network, config: ModelConfig, formats: Mapping[str, str]
) -> dict[str, int]:
    """A layer counts as one tensor. Embedding tables and convolutions stay on the host.

    Of `formats`, only those count that came with a quantized checkpoint.
    """
    usual = code_bits(config.weight_format)
    own = {
        parameter: code_bits(formats[name])
        for name, parameter in network.named_parameters()
        if name in formats and formats[name] not in get_args(WeightFormat)
    }
    layers = (sum(p.numel() * own.get(p, usual) for p in n.parameters()) for n in network.layers)
    return {
        "layers": _sharded(layers, 1, config),
        "head": _sharded([head_parameters(network)], code_bits(config.float_format), config),
    }


def tower_memory(parameters: int, config: ModelConfig, devices: int) -> int:
    bits = max(8, code_bits(config.weight_format))
    return round_up(-(-parameters * bits // (8 * devices)), ALIGNMENT)


def tower_parameters(network: Network, prefix: str = "") -> int:
    named = network.tower.named_parameters() if network.tower else ()
    return sum(parameter.numel() for name, parameter in named if name.startswith(prefix))


def adapter_memory(network: Network, config: ModelConfig) -> int:
    """Each linear layer has an A and a B in every slot."""
    if not network.takes_adapters:
        return 0
    edges = (
        sum(sum(each.weight.shape) for each in part.modules() if isinstance(each, Linear))
        for part in (*network.layers, network.get_submodule("head"))
    )
    stacked = config.max_loras * config.max_lora_rank
    return _sharded((stacked * edge for edge in edges), code_bits(config.float_format), config)


def kv_token_bytes(spec: AttentionSpec, config: ModelConfig) -> int:
    """One token's K, or its V, in one layer."""
    heads = -(-spec.kv_heads // config.tensor_parallel_size)
    return heads * round_up(spec.head_dim, LANES) * code_bits(config.kv_format) // 8


def kv_layer_memory(spec: AttentionSpec, config: ModelConfig, tokens: int) -> int:
    return 2 * round_up(tokens * kv_token_bytes(spec, config), ALIGNMENT)


def prefill_kv_memory(spec: StackSpec, config: ModelConfig, blocks: int) -> int:
    """For one sequence. A sliding layer holds only its window and a chunk."""

    def tokens(window: int) -> int:
        return window + config.prefill_chunk_size if window else blocks * config.block_size

    mixers = (layer.mixer for layer in spec.layers)
    return sum(kv_layer_memory(each, config, tokens(spec.window_of(each))) for each in mixers)


def _sharded(tensors: Iterable[int], bits: int, config: ModelConfig) -> int:
    divisor = 8 * config.tensor_parallel_size
    return sum(round_up(-(-size * bits // divisor), ALIGNMENT) for size in tensors)

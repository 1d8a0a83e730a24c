"""Holds a model's settings to an NPU's rules, and fills in that NPU's defaults."""

from collections.abc import Iterable
from dataclasses import replace

from npu_engine.config import ModelConfig, flag
from npu_engine.device.arrays import round_up
from npu_engine.device.ops import PAGE
from npu_engine.errors import LoadError
from npu_engine.models.decoder import Decoder
from npu_engine.models.spec import StackSpec
from npu_engine.models.stack import Network, Stack
from npu_engine.npu.profiles import LANES, NPUS, Npu


def apply_device_rules(config: ModelConfig, network: Network) -> ModelConfig:
    if config.on_host:
        if config.tensor_parallel_size != 1:
            raise LoadError(
                "--tensor-parallel-size must be 1 on the host; add --npu atom or rebel."
            )
        return config
    if isinstance(network, Decoder):
        for setting in ("kv_cache_dtype", "speculative_model"):
            if getattr(config, setting) not in (None, "auto"):
                raise _broken(config, f"there is no {flag(setting)}; leave it out, or use the host")
    npu = NPUS[str(config.npu)]
    chunk = config.prefill_chunk_size if config.states("prefill_chunk_size") else npu.default_chunk
    config = replace(config, prefill_chunk_size=chunk)
    if chunk % LANES:
        raise _broken(config, f"--prefill-chunk-size must be a multiple of {LANES}, not {chunk}")
    if not isinstance(network, Stack):
        return config
    spec = network.spec
    if (window := spec.longest_window) + chunk > npu.longest_window:
        raise _broken(
            config,
            f"a sliding window ({window}) and --prefill-chunk-size ({chunk}) may together be at "
            f"most {npu.longest_window}; lower the chunk, or --max-model-len to the window",
        )
    if isinstance(network, Decoder) or runs_as_prefill(spec, config):
        return replace(config, block_size=_block_size(config, npu, spec))
    if spec.context > npu.longest_eager:
        raise _broken(config, f"an encoder's --max-model-len must be at most {npu.longest_eager}")
    return config


def runs_as_prefill(spec: StackSpec, config: ModelConfig) -> bool:
    """On an NPU, a decoder that only encodes is its prefill program, with KV blocks."""
    return spec.causal and not config.on_host


def is_eager(block_size: int, context: int) -> bool:
    return block_size >= context


def _block_size(config: ModelConfig, npu: Npu, spec: StackSpec) -> int:
    context, chunk, sizes = spec.context, config.prefill_chunk_size, npu.partitions
    eager = [round_up(context, PAGE)] if context <= npu.longest_eager else []
    # With a whole number of chunks in a block, no chunk's write crosses into the next.
    multiples = range(round_up(sizes.start, chunk), min(sizes.stop, context // 2 + 1), chunk)
    flash = [size for size in multiples if context % size == 0]
    usual = eager or [size for size in reversed(flash) if size <= npu.default_partition] or flash
    if not usual:
        block = npu.default_partition // chunk * chunk
        below = max(context // block * block, npu.longest_eager)
        raise _broken(
            config,
            f"--max-model-len ({context}) must be at most {npu.longest_eager} for eager attention, "
            f"or else two or more blocks of {sizes.start} to {sizes[-1]} tokens, each a multiple "
            f"of --prefill-chunk-size ({chunk}); try {below}",
        )
    if not config.states("block_size"):
        return usual[0]
    if config.block_size in (*eager, *flash):
        return config.block_size
    kinds = {"eager": eager, "flash": flash}
    valid = [f"{_listed(each)} for {kind} attention" for kind, each in kinds.items() if each]
    raise _broken(
        config,
        f"with a --max-model-len of {context} and a --prefill-chunk-size of {chunk}, --block-size "
        f"must be {', or '.join(valid)}, not {config.block_size}",
    )


def _listed(values: Iterable[int]) -> str:
    return " or ".join(map(str, values))


def _broken(config: ModelConfig, rule: str) -> LoadError:
    return LoadError(f"For {config.served_name} on {config.npu}, {rule}.")

"""Shares out each device's memory. `serve`, `compile` and `plan` all go by this."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu_engine.device.npus import NPUS
from npu_engine.tasks.generation.loader import DecoderLoader
from npu_engine.tasks.model_loader import Loader, Memory


@dataclass(frozen=True)
class Allotment:
    """One model's part of a device. All models are on the first, so that is the tightest."""

    pool: int
    memory: Memory
    capacity: int
    spare: int  # What all the models leave of it. Negative if they do not fit.


def allot(loaders: Sequence[Loader], host_bytes: int) -> list[Allotment]:
    """Models on one kind of NPU share its devices. The host also holds all that it emulates."""
    allotments: dict[Loader, Allotment] = {}
    for name, npu in NPUS.items():
        allotments |= _share([each for each in loaders if each.config.npu == name], npu.memory)
    emulated = sum(sum(each.host_memory(a.pool).values()) for each, a in allotments.items())
    on_host = [each for each in loaders if each.config.on_host]
    allotments |= _share(on_host, max(host_bytes - emulated, 0))
    return [allotments[loader] for loader in loaders]


def _share(loaders: list[Loader], capacity: int) -> dict[Loader, Allotment]:
    """Each pool gets the least that it needs, and then those of no stated size divide the rest."""
    decoders = [each for each in loaders if isinstance(each, DecoderLoader)]
    pools = dict.fromkeys(loaders, 0)
    pools |= {each: each.config.num_kv_blocks or each.kv.least_pool for each in decoders}

    def spare() -> int:
        return capacity - sum(sum(each.memory(pool).values()) for each, pool in pools.items())

    growing = [each for each in decoders if each.config.num_kv_blocks is None]
    share = spare() // max(len(growing), 1)
    for each in growing:
        pools[each] = each.kv.default_pool(share + each.kv.device_bytes(pools[each]))
    left = spare()
    return {each: Allotment(n, each.memory(n), capacity, left) for each, n in pools.items()}

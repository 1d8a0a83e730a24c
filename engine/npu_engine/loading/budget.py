"""Shares out each device's memory. `serve`, `compile` and `plan` all go by this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from npu_engine.loading.build import Build, Memory
from npu_engine.npu.profiles import NPUS


@dataclass(frozen=True)
class Share:
    """One model's part of a device. All models are on the first, so that is the tightest."""

    num_blocks: int
    memory: Memory
    capacity: int
    spare: int  # What all the models leave of it. Negative if they do not fit.


def share_memory(
    builds: Sequence[Build], host_bytes: int, taken: Mapping[str, int] | None = None
) -> list[Share]:
    """Models on one kind of NPU share its devices. The host also holds all that it emulates.

    `taken` is what loaded models hold already, by the name of the NPU, or "host".
    """
    taken = taken or {}
    shares: dict[Build, Share] = {}
    for name, npu in NPUS.items():
        on_npu = [each for each in builds if each.config.npu == name]
        shares |= _share_device(on_npu, npu.memory, taken.get(name, 0))
    emulated = sum(
        sum(each.host_memory(share.num_blocks).values()) for each, share in shares.items()
    )
    on_host = [each for each in builds if each.config.on_host]
    shares |= _share_device(on_host, max(host_bytes - emulated, 0), taken.get("host", 0))
    return [shares[build] for build in builds]


def _share_device(builds: list[Build], capacity: int, taken: int) -> dict[Build, Share]:
    """Each pool gets the least that it needs, and then those of no stated size divide the rest."""
    pools = {b: (b.config.num_kv_blocks or b.kv.least_pool) if b.kv else 0 for b in builds}

    def spare() -> int:
        needed = sum(sum(each.memory(num_blocks).values()) for each, num_blocks in pools.items())
        return capacity - taken - needed

    growing = {b: b.kv for b in builds if b.kv and b.config.num_kv_blocks is None}
    extra = spare() // max(len(growing), 1)
    for build, kv in growing.items():
        pools[build] = kv.default_pool(extra + kv.device_bytes(pools[build]))
    left = spare()
    return {
        each: Share(num_blocks, each.memory(num_blocks), capacity, left)
        for each, num_blocks in pools.items()
    }

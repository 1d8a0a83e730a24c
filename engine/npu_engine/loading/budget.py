"""Shares out each device's memory. `serve`, `compile` and `plan` all go by this."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from npu_engine.loading.build import Build, Memory
from npu_engine.npu.profiles import NPUS

Taken = Mapping[tuple[str, int], int]  # Bytes, by the name of an NPU or "host", and a device.


@dataclass(frozen=True)
class Share:
    """One model's part of its devices."""

    num_blocks: int
    memory: dict[int, Memory]
    capacity: int
    spare: dict[int, int]  # What all the models leave of each. Negative if they do not fit.

    @property
    def tightest(self) -> int:
        return min(self.spare, key=self.spare.__getitem__)

    @property
    def fits(self) -> bool:
        return self.spare[self.tightest] >= 0


def share_memory(
    builds: Sequence[Build], host_bytes: int, taken: Taken | None = None
) -> list[Share]:
    """Models on one kind of NPU share its devices. The host also holds all that it emulates.

    `taken` is what loaded models hold already.
    """
    taken = taken or {}
    shares: dict[Build, Share] = {}
    for name, npu in NPUS.items():
        on_npu = [each for each in builds if each.config.npu == name]
        shares |= _share_devices(on_npu, npu.memory, name, taken)
    emulated = sum(
        sum(each.host_memory(share.num_blocks).values()) for each, share in shares.items()
    )
    on_host = [each for each in builds if each.config.on_host]
    shares |= _share_devices(on_host, max(host_bytes - emulated, 0), "host", taken)
    return [shares[build] for build in builds]


def pool_as_compiled(build: Build, planned: Share, num_models: int) -> Share:
    """With its programs' real buffers in place of their estimate. Others keep what they have."""
    assert build.kv is not None

    def spare(num_blocks: int) -> dict[int, int]:
        real = build.memory(num_blocks, as_compiled=True)
        freed = {
            d: sum(each.values()) - sum(real[d].values()) for d, each in planned.memory.items()
        }
        return {
            device: freed[device] + left // num_models for device, left in planned.spare.items()
        }

    num_blocks = planned.num_blocks
    if build.config.num_kv_blocks is None:
        extra = min(spare(num_blocks)[device] for device in build.placement.devices)
        num_blocks = build.kv.default_pool(extra + build.kv.device_bytes(num_blocks))
    real = build.memory(num_blocks, as_compiled=True)
    return Share(num_blocks, real, planned.capacity, spare(num_blocks))


def _share_devices(
    builds: list[Build], capacity: int, npu: str, taken: Taken
) -> dict[Build, Share]:
    """Each pool gets the least that it needs, and then those of no stated size divide the rest."""
    pools = {b: (b.config.num_kv_blocks or b.kv.least_pool) if b.kv else 0 for b in builds}

    def spare() -> dict[int, int]:
        needed = Counter[int]()
        for build, num_blocks in pools.items():
            needed.update({d: sum(each.values()) for d, each in build.memory(num_blocks).items()})
        return {d: capacity - taken.get((npu, d), 0) - nbytes for d, nbytes in needed.items()}

    growing = {b: b.kv for b in builds if b.kv and b.config.num_kv_blocks is None}
    rivals, left = Counter(d for build in growing for d in build.placement.devices), spare()
    for build, kv in growing.items():
        extra = min(left[device] // rivals[device] for device in build.placement.devices)
        pools[build] = kv.default_pool(extra + kv.device_bytes(pools[build]))
    left, memories = spare(), {build: build.memory(n) for build, n in pools.items()}
    return {
        build: Share(pools[build], memory, capacity, {device: left[device] for device in memory})
        for build, memory in memories.items()
    }

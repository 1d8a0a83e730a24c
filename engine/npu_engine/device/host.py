"""What this process may use of the machine, its container's limits included."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def usable_cpus(root: Path = Path("/")) -> int:
    """One thread a fast physical core, within the CPU affinity and the cgroup quota."""
    if not hasattr(os, "sched_getaffinity"):
        return _apple_performance_cores() or psutil.cpu_count(logical=False) or 1
    cpus = [root / f"sys/devices/system/cpu/cpu{cpu}" for cpu in os.sched_getaffinity(0)]
    # A job ends with its last task, so a core of under half the best speed costs more than it adds.
    speeds = {cpu: int(next(iter(_read(cpu / "cpu_capacity")), 1)) for cpu in cpus}
    fast = [cpu for cpu in cpus if 2 * speeds[cpu] >= max(speeds.values())]
    # Hyper-threads share the vector units, which one thread already fills.
    cores = {tuple(_read(cpu / "topology/core_cpus_list")) or cpu for cpu in fast}
    limit = len(cores)
    for group in _cgroups(root, "cpu"):
        quota = _read(group / "cpu.max") or (
            _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0].isdigit():
            limit = min(limit, math.ceil(int(quota[0]) / int(quota[1])))
    return limit


def available_memory(root: Path = Path("/")) -> int:
    """Bytes that can be taken without swapping or passing a cgroup's limit."""
    available = int(psutil.virtual_memory().available)
    for group in _cgroups(root, "memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _read(group / "memory.stat")
            stats = dict(zip(words[::2], words[1::2], strict=True))
            used = int(stats.get("anon") or stats.get("total_rss") or 0)  # Files can be evicted.
            available = min(available, max(0, int(limit[0]) - used))
    return available


def _apple_performance_cores() -> int:
    """0 on any other machine."""
    count = ctypes.c_int(0)
    if sys.platform == "darwin":
        size, name = ctypes.c_size_t(ctypes.sizeof(count)), b"hw.perflevel0.physicalcpu"
        ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(count), ctypes.byref(size), None, 0)
    return count.value


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The process's cgroup and its ancestors, in version 1 or 2. Each may set a limit."""
    for line in _read(root / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / controllers
            yield from (mount / ancestor for ancestor in (group, *group.parents))


def _read(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []

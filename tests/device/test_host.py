import os

import pytest

from npu_engine.device import host, numa
from npu_engine.device.arrays import Buffer, allocate_together


def machine(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.fixture(autouse=True)
def _eight_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)


V2 = {"proc/self/cgroup": "0::/pod/app"}
V1 = {"proc/self/cgroup": "4:memory:/app\n3:cpu,cpuacct:/app"}
SIBLINGS = "sys/devices/system/cpu/cpu{}/topology/core_cpus_list"
SPEED = "sys/devices/system/cpu/cpu{}/cpu_capacity"
V1_CPU = "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_"


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 8),
        (V2 | {"sys/fs/cgroup/pod/app/cpu.max": "max 100000"}, 8),
        (V2 | {"sys/fs/cgroup/pod/app/cpu.max": "250000 100000"}, 3),
        (V2 | {"sys/fs/cgroup/pod/cpu.max": "10000 100000"}, 1),
        (V1 | {V1_CPU + "quota_us": "-1", V1_CPU + "period_us": "100000"}, 8),
        (V1 | {V1_CPU + "quota_us": "200000", V1_CPU + "period_us": "100000"}, 2),
        ({SIBLINGS.format(cpu): f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)}, 4),
        ({SPEED.format(cpu): "1024" if cpu < 3 else "414" for cpu in range(8)}, 3),
        ({SPEED.format(cpu): "1024" if cpu < 3 else "640" for cpu in range(8)}, 8),
    ],
)
def test_threads_follow_affinity_cores_and_quota(tmp_path, files, threads):
    assert host.usable_cpus(machine(tmp_path, files)) == threads


@pytest.mark.parametrize(
    "files",
    [
        V2
        | {
            "sys/fs/cgroup/pod/app/memory.max": "max",
            "sys/fs/cgroup/pod/memory.max": "5000",
            "sys/fs/cgroup/pod/memory.stat": "anon 1000\nfile 3000",
        },
        V1
        | {
            "sys/fs/cgroup/memory/app/memory.limit_in_bytes": "5000",
            "sys/fs/cgroup/memory/app/memory.stat": "cache 3000\ntotal_rss 1000",
        },
    ],
)
def test_memory_follows_the_cgroup(tmp_path, files):
    assert host.available_memory(machine(tmp_path, files)) == 4000


@pytest.mark.parametrize(("nodes", "policy"), [(1, 0), (2, 3)])
def test_pages_are_interleaved_only_over_several_nodes(tmp_path, nodes, policy):
    root = machine(tmp_path, {f"sys/devices/system/node/node{n}/cpulist": "" for n in range(nodes)})
    before = numa.current_policy()  # None where the system forbids asking.
    with numa.interleaving(root):
        assert numa.current_policy() == (policy if before == 0 else before)
    assert numa.current_policy() == before


def test_small_buffers_share_their_pages():
    arrays = allocate_together({str(index): Buffer((3, 7), "int32") for index in range(500)})
    for index, array in enumerate(arrays.values()):
        array[:] = index
    assert all((array == int(name)).all() for name, array in arrays.items())
    assert arrays["499"].ctypes.data - arrays["0"].ctypes.data == 499 * 128

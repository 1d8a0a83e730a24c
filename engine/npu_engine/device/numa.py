"""Spreads weights over the memory of all sockets, since every thread will read them."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_DEFAULT, _INTERLEAVE = 0, 3
# Linux's get_mempolicy and set_mempolicy, which libc does not wrap.
_CALLS = {"x86_64": (239, 238), "aarch64": (236, 237)}
_NODE_BITS = 64


@contextmanager
def interleaving(root: Path = Path("/")) -> Iterator[None]:
    """Meanwhile this thread's new pages go to the nodes in turn, and not all to its own.

    A policy that the user set, as with numactl, stays. A container may refuse, which costs speed.
    """
    nodes = [int(each.name[4:]) for each in root.glob("sys/devices/system/node/node[0-9]*")]
    is_wanted = len(nodes) > 1 and platform.machine() in _CALLS and current_policy() == _DEFAULT
    if is_wanted:
        _set_policy(_INTERLEAVE, sum(1 << node for node in nodes))
    try:
        yield
    finally:
        if is_wanted:
            _set_policy(_DEFAULT, 0)


def current_policy() -> int | None:
    """This thread's, or None if the system does not say."""
    policy, nothing = ctypes.c_int(), ctypes.c_ulong(0)
    call = _CALLS[platform.machine()][0]
    failed = ctypes.CDLL(None).syscall(call, ctypes.byref(policy), *[nothing] * 4)
    return None if failed else policy.value


def _set_policy(policy: int, nodes: int) -> None:
    call, mask = _CALLS[platform.machine()][1], ctypes.c_uint64(nodes)
    ctypes.CDLL(None).syscall(call, policy, ctypes.byref(mask), ctypes.c_ulong(_NODE_BITS + 1))

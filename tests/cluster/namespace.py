"""A cluster is started only where it can reach nothing: in a network namespace with loopback alone.

python -m tests.cluster.namespace COMMAND...
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys

import psutil

_UNSHARE = ["unshare", "--net", "--map-root-user"]
_SET_FLAGS, _UP = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP.


def obstacle():
    """Why no namespace can be made here, if none can."""
    try:
        return subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True).stderr or None
    except FileNotFoundError:
        return "there is no unshare command"


def is_inside():
    interfaces = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    return interfaces == {"lo"} and "INSIDE_LOOPBACK_NAMESPACE" in os.environ


def isolated(*command):
    return [*_UNSHARE, sys.executable, __file__, "--inside", *map(str, command)]


if __name__ == "__main__":
    if sys.argv[1] != "--inside":
        os.execvp(_UNSHARE[0], isolated(*sys.argv[1:]))
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.environ |= {"INSIDE_LOOPBACK_NAMESPACE": "1", "HF_HUB_OFFLINE": "1"}
    os.execvp(sys.argv[2], sys.argv[2:])

"""Runs pytest on the core for Arm, under QEMU: python -m tests.arm DRIVER [ARGUMENT ...]"""

import sys

import pytest

from tests.arm import remote_core

CORE = "npu_engine.device._core"
# What each of QEMU's models of a CPU must be given, fastest first.
CHOICES = {
    "cortex-a72": ["portable"],
    "neoverse-n1": ["dotprod", "portable"],
    "max": ["i8mm", "dotprod", "portable"],
}

if __name__ == "__main__":
    for cpu, expected in CHOICES.items():
        with remote_core.Driver(sys.argv[1], cpu) as driver:
            assert driver.isas == expected, f"{cpu} was given {driver.isas}"
    assert CORE not in sys.modules, "the installed core got there first"
    sys.modules[CORE] = remote_core
    with remote_core.Driver(sys.argv[1]) as remote_core.driver:
        sys.exit(pytest.main(sys.argv[2:]))

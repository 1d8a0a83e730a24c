"""Runs pytest on another build of the core: python -m tests.sanitizers FOLDER [ARGUMENT ...]"""

import sys
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest
import torch

CORE = "npu_engine.device._core"


def use_core(folder):
    assert CORE not in sys.modules, "the installed core got there first"
    spec = spec_from_file_location(CORE, Path(folder, "_core" + EXTENSION_SUFFIXES[0]).resolve())
    sys.modules[CORE] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[CORE])


def pytest_configure():
    """Moves the engine's memory from mmap to the heap, whose bounds AddressSanitizer knows."""
    from npu_engine.device.arrays import allocate

    def on_the_heap(nbytes, huge_pages=True):
        return torch.zeros(nbytes, dtype=torch.uint8).numpy()

    for name, module in list(sys.modules.items()):
        if name.startswith("npu_engine.") and vars(module).get("allocate") is allocate:
            module.allocate = on_the_heap


if __name__ == "__main__":
    use_core(sys.argv[1])
    # A sanitizer writes its report to descriptor 2 and exits, so pytest must not be holding it.
    sys.exit(pytest.main(["--capture=sys", *sys.argv[2:]], plugins=[sys.modules[__name__]]))

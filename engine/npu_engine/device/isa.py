"""Which of the CPU's instruction sets the kernels use."""

import hashlib
import os
from pathlib import Path

from npu_engine.device import _core
from npu_engine.errors import LoadError

# They have no dot product of bytes, and sum products in 16 bits.
_WITH_SHORT_SUMS = ("avx2", "avx512bw")


def current_isa() -> str:
    """The fastest, unless NPUSERVE_ISA names another."""
    supported = _core.supported_isas()
    isa = os.environ.get("NPUSERVE_ISA") or supported[0]
    if isa not in supported:
        raise LoadError(
            f"This CPU cannot run {isa!r}; set NPUSERVE_ISA to one of {', '.join(supported)}."
        )
    return isa


def has_short_sums() -> bool:
    return current_isa() in _WITH_SHORT_SUMS


def kernels_digest() -> str:
    """Another build of the core may round differently."""
    return hashlib.sha256(Path(_core.__file__).read_bytes()).hexdigest()

"""Which of an NPU's devices a model is on, or each of its programs."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from npu_engine.config import DEVICE_COUNTS, ModelConfig
from npu_engine.errors import LoadError

Devices = tuple[int, ...]

_WORD = re.compile(r"(?:([a-z_]+)=)?([0-9]{1,3}(?:,[0-9]{1,3})*)")
# These write to the same caches, so they cannot be apart.
_WITH_THE_MODEL = ("prefill", "decode", "encode")


@dataclass(frozen=True)
class Placement:
    devices: Devices
    apart: dict[str, Devices]  # By the name of a part that has weights of its own.


def place(config: ModelConfig, parts: Collection[str], has_kv: bool) -> Placement:
    """From words such as "0,1" and "image=2". By default it is on the first devices."""
    size, name = int(config.tensor_parallel_size), config.served_name
    if config.device is not None and config.on_host:
        raise LoadError("--device chooses among an NPU's devices; add --npu atom or rebel.")
    own, apart = set[Devices](), {}
    for word in (config.device or "").split():
        if not (match := _WORD.fullmatch(word)):
            raise LoadError(f"--device takes ids such as 0,1 or image=2, not {word!r:.50}.")
        program, devices = match[1], tuple(map(int, match[2].split(",")))
        if len({*devices}) != len(devices) or len(devices) not in DEVICE_COUNTS:
            raise LoadError(f"--device {word} must name 1, 2, 4, 8, 16 or 32 different devices.")
        if program in parts:
            apart[program] = devices
        elif program is None or (has_kv and program in _WITH_THE_MODEL):
            own.add(devices)
        else:
            known = ", ".join([*(_WITH_THE_MODEL[:2] if has_kv else ()), *parts]) or "none"
            raise LoadError(f"{name} has no program {program!r} to place; it has {known}.")
    if len(own) > 1:
        raise LoadError(f"The programs of {name} that share its KV must be on the same devices.")
    devices = own.pop() if own else tuple(range(size))
    if len(devices) != size:
        raise LoadError(f"--tensor-parallel-size is {size}, but --device names {len(devices)}.")
    return Placement(devices, apart)

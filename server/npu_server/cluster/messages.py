"""What passes between the ingress and a replica."""

import time
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from npu_server.settings import LoraModule, Settings


@dataclass(frozen=True)
class AdapterSource:
    module: LoraModule
    revision: int = 0  # Above 0, it was loaded at run time, from inside --lora-dir.


@dataclass(frozen=True)
class AdapterTable:
    """What every replica should serve. Each call carries it, so a new replica misses nothing."""

    sources: Mapping[str, AdapterSource]
    revision: int = 0

    @classmethod
    def at_start(cls, settings: Settings) -> Self:
        return cls({each.name: AdapterSource(each) for each in settings.lora_modules})

    def changed(self, name: str, module: LoraModule | None) -> "AdapterTable":
        # From the clock, so that a new ingress outranks the tables of an earlier one.
        revision = max(self.revision + 1, time.time_ns())
        sources = {other: each for other, each in self.sources.items() if other != name}
        added = {name: AdapterSource(module, revision)} if module else {}
        return AdapterTable(sources | added, revision)


@dataclass(frozen=True)
class Call:
    """An HTTP request that has passed the ingress."""

    request_id: str
    method: str
    path: str
    content_type: str
    body: list[bytes | Awaitable[bytes]]  # All but the end of a large one is in the object store.
    adapters: AdapterTable
    client: int  # Which key it gave.
    arrival: float  # By `time.time`, since machines share no other clock.
    previous: tuple[str, bytes] | None = None  # A response that it continues, and that one's chat.


@dataclass
class ReplyChunk:
    """What a replica has sent of its reply since the last chunk."""

    status: int = 0  # In the first, as are the headers.
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    body: bytes = b""
    is_last: bool = False
    log_fields: dict[str, Any] = field(default_factory=dict)

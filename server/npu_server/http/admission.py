"""The memory and threads that requests may use on the host, and each one's claim on them."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from starlette.concurrency import run_in_threadpool

from npu_engine import OverloadedError
from npu_server.http.sharing import Lane, Quota, Result
from npu_server.settings import AppSettings

Purpose = Literal["body", "fragments", "history", "pixels", "audio", "jobs", "answer"]

LARGE_BYTES = 1 << 20  # A request that holds more has its own part of the memory, and its threads.
_LARGE_SHARE = 0.75
_LEAST_BYTES = 64 << 20  # However little the models leave.
_LARGE_THREADS, _OTHER_THREADS = 2, 8
_BYTES_A_SECOND = 8 << 20  # A request lets smaller ones pass for a second for each so many.


def request_memory(settings: AppSettings, spare_bytes: float) -> int:
    """What all requests may hold together, if the models leave that many bytes."""
    return int(min(settings.max_request_memory_mib * 2**20, max(spare_bytes, _LEAST_BYTES)))


class Admission:
    def __init__(
        self, settings: AppSettings, spare_bytes: Callable[[], float] = lambda: math.inf
    ) -> None:
        self.limits = settings
        self.clients = clients = len(set(settings.api_key or [""]))

        def memory(share: float) -> Quota:
            share /= min(clients, 2)  # The other half is for the keys that come late.
            return Quota(lambda: share * request_memory(settings, spare_bytes()), clients)

        self.open = Quota(lambda: settings.max_open_requests, clients)
        self.large, self.small = memory(_LARGE_SHARE), memory(1 - _LARGE_SHARE)
        self.large_lane = Lane("large", _LARGE_THREADS)
        self.grammar_lane = Lane("grammar", _OTHER_THREADS)
        self.file_lane = Lane("files", _OTHER_THREADS)

    @property
    def held_bytes(self) -> int:
        return self.large.total + self.small.total


class Claim:
    """One request's, from its first byte until its reply has been sent."""

    def __init__(self, admission: Admission, client: int, arrival: float) -> None:
        self.admission, self.client, self.arrival = admission, client, arrival
        self.on_first_part: Callable[[], None] = lambda: None  # Later parts call it too.
        self._held: dict[Purpose, int] = {}
        self._lock, self._has_ended = threading.Lock(), False
        if not admission.open.hold(self, client, 1):
            raise OverloadedError(f"{admission.open.total} requests are open, which is the limit.")

    @property
    def nbytes(self) -> int:
        return sum(self._held.values())

    def held(self, purpose: Purpose) -> int:
        return self._held.get(purpose, 0)

    def hold(self, purpose: Purpose, nbytes: int, *, force: bool = False) -> None:
        """Before that memory is taken, from any thread. It replaces the purpose's last amount."""
        small, large = self.admission.small, self.admission.large
        with self._lock:
            held = self._held | {purpose: nbytes}
            total = sum(held.values())
            quota, other = (large, small) if total > LARGE_BYTES else (small, large)
            force = force or total <= self.nbytes
            if not self._has_ended and quota.hold(self, self.client, total, force=force):
                other.hold(self, self.client, 0)
                self._held = held
            elif not force:
                raise OverloadedError(
                    f"The request needs {total / 2**20:.1f} MiB, and others hold the memory that "
                    "--max-request-memory-mib allows."
                )

    async def run(self, work: Callable[[], Result], cost: int | None = None) -> Result:
        """On a thread. Large requests take turns, by their age and their `cost` in bytes."""
        cost = self.nbytes if cost is None else cost
        if cost > LARGE_BYTES:
            return await self.admission.large_lane.run(
                work, time.monotonic() + cost / _BYTES_A_SECOND
            )
        return await run_in_threadpool(work)

    def end(self) -> None:
        with self._lock:
            self._has_ended = True
            for quota in (self.admission.open, self.admission.small, self.admission.large):
                quota.hold(self, self.client, 0)


# Of the POST or the WebSocket that is being served. Its tasks and threads share it.
current_claim: ContextVar[Claim] = ContextVar("current_claim")


@contextmanager
def claiming(admission: Admission, client: int, arrival: float) -> Iterator[Claim]:
    """Raises OverloadedError if too many requests are open."""
    token = current_claim.set(claim := Claim(admission, client, arrival))
    try:
        yield claim
    finally:
        current_claim.reset(token)
        claim.end()

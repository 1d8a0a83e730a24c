"""Ways to share out something scarce among requests."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

Result = TypeVar("Result")


class Quota:
    """An amount that holders draw on, from any thread.

    Once it is used up, a client may still take an equal share of it, so less than twice the
    capacity is ever held. A lone holder may take any amount, or it could never be served.
    """

    def __init__(self, capacity: Callable[[], float], clients: int) -> None:
        self.total = 0
        self._capacity, self._clients = capacity, clients
        self._by_holder: dict[Hashable, int] = {}
        self._by_client = Counter[int]()
        self._lock = threading.Lock()

    def hold(self, holder: Hashable, client: int, amount: int, *, force: bool = False) -> bool:
        """Make its holding that amount. False, with nothing changed, if there is no room."""
        with self._lock:
            before = self._by_holder.get(holder, 0)
            more = amount - before
            if more > 0 and not force and self.total > before and not self._has_room(client, more):
                return False
            self.total += more
            self._by_client[client] += more
            self._by_holder[holder] = amount
            if not amount:
                del self._by_holder[holder]
            return True

    def _has_room(self, client: int, more: int) -> bool:
        capacity = self._capacity()
        share = max(capacity // self._clients, 1)
        return self.total + more <= capacity or self._by_client[client] + more <= share


class Gate:
    """Lets a few tasks in at once, the lowest rank first. Waiting takes no thread."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._inside: set[asyncio.Future[None]] = set()
        self._waiting: dict[asyncio.Future[None], float] = {}

    async def enter(self, rank: float) -> Callable[[], None]:
        """Returns the way out, which may be called more than once."""
        turn = asyncio.get_running_loop().create_future()

        def leave() -> None:
            self._inside.discard(turn)
            self._waiting.pop(turn, None)
            self._let_in()

        self._waiting[turn] = rank
        self._let_in()
        try:
            await turn
        except asyncio.CancelledError:
            leave()
            raise
        return leave

    def _let_in(self) -> None:
        while self._waiting and len(self._inside) < self._places:
            del self._waiting[turn := min(self._waiting, key=self._waiting.__getitem__)]
            if not turn.cancelled():
                self._inside.add(turn)
                turn.set_result(None)


class Lane:
    """A few threads for one kind of slow work, so that it cannot take those of the rest."""

    def __init__(self, name: str, threads: int) -> None:
        self._gate, self._pool = Gate(threads), ThreadPoolExecutor(threads, f"npuserve-{name}")

    async def run(self, work: Callable[[], Result], rank: float) -> Result:
        """If it is cancelled, work that has begun goes on, and keeps its place until it ends."""
        leave = await self._gate.enter(rank)
        running = asyncio.wrap_future(self._pool.submit(copy_context().run, work))
        running.add_done_callback(lambda _: leave())
        try:
            await asyncio.wait([running])
            return running.result()
        finally:
            running.add_done_callback(asyncio.Future.exception)  # An unread one would be logged.
            del running  # An error's traceback holds this frame, and the cycle would hold the body.

"""Which models are in memory. A model is loaded for a lease, and unloaded only when it has none.

Each load has a thread of its own, and one more thread unloads. Nothing slow is done under the lock.
"""

import atexit
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal, Self
from weakref import WeakSet

from npu_engine.config import ModelConfig
from npu_engine.errors import (
    EngineError,
    EngineStoppedError,
    InvalidRequestError,
    LoadError,
    OverloadedError,
    summarize,
)
from npu_engine.loading.loader import LoadedModel
from npu_engine.loading.on_demand import OnDemandLoader, PendingModel
from npu_engine.pipelines.generate.adapter_registry import AdapterRegistry
from npu_engine.progress import Progress, ProgressListener, report, reporting
from npu_engine.runtime.interpreter import collect_garbage
from npu_engine.runtime.loop import EngineLoop

logger = logging.getLogger(__name__)

ROOM_SECONDS = 30  # How long a load waits for busy models to become idle.
_POLL_SECONDS = 0.05
_QUIET_SECONDS = 1  # With no request for this long, a pause is unlikely to delay one.

State = Literal["unloaded", "loading", "loaded", "unloading"]


class Lease:
    """Keeps a model loaded until it is released. `with` waits for the model, and releases it."""

    def __init__(
        self, name: str, release: Callable[["Lease"], None], wait: Callable[..., None]
    ) -> None:
        self.name = name  # Of the model or adapter that was chosen.
        self.ready = _pending()  # It ends when the model is loaded, or with the reason why not.
        self.keep_alive: float | None = None  # In seconds from its release.
        self._release, self._wait = release, wait

    def release(self) -> None:
        """At any time. A load that has begun goes on, for whoever asks next."""
        self._release(self)

    def __enter__(self) -> Self:
        try:
            self._wait(self.ready)
        except BaseException:
            self.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


@dataclass(eq=False)
class Slot:
    """A model that is loaded, or on its way. It lasts for one load."""

    config: ModelConfig
    loaded: LoadedModel | None = None
    holders: set[Lease] = field(default_factory=set)
    waiting: set[Lease] = field(default_factory=set)  # For this load or, if it is loaded, the next.
    unloaded: Future[None] | None = None  # Set once an unload has been asked for.
    last_used: float = field(default_factory=time.monotonic)
    keep_alive: float | None = None  # Of the last lease that had one.

    @property
    def idle_limit(self) -> float:
        """The seconds for which it stays loaded with no request."""
        stated = self.config.idle_unload_seconds if self.keep_alive is None else self.keep_alive
        return math.inf if stated is None else stated

    @property
    def state(self) -> State:
        if not self.loaded:
            return "loading"
        return "unloading" if self.unloaded else "loaded"


class Residency:
    def __init__(
        self,
        slots: Iterable[Slot],
        loader: OnDemandLoader,
        loop: EngineLoop,
        adapters: AdapterRegistry,
        max_waiting: int,
        on_progress: ProgressListener | None,
    ) -> None:
        self._loader, self._loop, self._adapters = loader, loop, adapters
        self._max_waiting, self._on_progress = max_waiting, on_progress
        # Replaced, never changed, so that any thread can read it.
        self.slots: Mapping[str, Slot] = {each.config.served_name: each for each in slots}
        self.errors: dict[str, str] = {}  # Of each model whose last load failed.
        self._lock = threading.Condition()
        self._closed = self._has_garbage = False
        self._last_used = time.monotonic()  # Of any model.
        self._threads: list[threading.Thread] = []
        self._start(self._unload_when_due, "npuserve-unload")
        _ALL.add(self)

    @property
    def loaded(self) -> dict[str, LoadedModel]:
        return {name: model for name, slot in self.slots.items() if (model := slot.loaded)}

    def lease(self, name: str, config: ModelConfig, *, delays_unload: bool = False) -> Lease:
        """`config` is that of `name`, or of its base. By default it queues behind an unload."""
        base = config.served_name
        lease = Lease(name, lambda lease: self._release(base, lease), self.wait)
        with self._lock:
            slot = self.slots.get(base)
            if slot and slot.loaded and (delays_unload or not slot.unloaded):
                slot.holders.add(lease)
                lease.ready.set_result(None)
                return lease
            if self._closed or not self._loop.alive:
                raise EngineStoppedError("The engine has stopped.")
            if slot and (waiting := len(slot.waiting)) >= self._max_waiting:
                raise OverloadedError(f"The queue is full, with {waiting} waiting for a model.")
            (slot or self._begin_load(config)).waiting.add(lease)
        return lease

    def unload(self, name: str) -> Future[None]:
        """It ends once the model's leases and jobs have, and its memory is free."""
        with self._lock:
            if self._closed:
                raise EngineStoppedError("The engine has stopped.")
            if slot := self.slots.get(name):
                slot.unloaded = slot.unloaded or _pending()
                self._lock.notify_all()
                return slot.unloaded
        done = _pending()
        done.set_result(None)
        return done

    def wait(self, future: Future[None]) -> None:
        if self._loop.is_own_thread and not future.done():
            raise InvalidRequestError("A listener cannot wait for a model to be loaded.")
        future.result()

    def close(self) -> None:
        """Whoever waits gets an error. A load in hand ends at its next report of progress."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._loader.close()
            for slot in self.slots.values():
                waiting, slot.waiting = [each.ready for each in slot.waiting], set()
                for future in filter(None, [*waiting, slot.unloaded]):
                    future.set_exception(EngineStoppedError("The engine has stopped."))
                slot.unloaded = None
            self._lock.notify_all()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _release(self, base: str, lease: Lease) -> None:
        with self._lock:
            if slot := self.slots.get(base):
                slot.holders.discard(lease)
                slot.waiting.discard(lease)
                slot.last_used = self._last_used = time.monotonic()
                if lease.keep_alive is not None:
                    slot.keep_alive = lease.keep_alive
                    self._lock.notify_all()
            if not lease.ready.done():
                lease.ready.set_exception(InvalidRequestError("The lease was released."))

    def _idle_since(self, name: str) -> float | None:
        slot = self.slots[name]
        if not slot.loaded or slot.holders or (since := self._loop.idle_since(name)) is None:
            return None
        return max(since, slot.last_used)

    def _start(self, work: Callable[..., None], name: str, *arguments: object) -> None:
        thread = threading.Thread(target=work, args=arguments, name=name, daemon=True)
        thread.start()
        self._threads = [thread, *(each for each in self._threads if each.is_alive())]

    # Loading.

    def _begin_load(self, config: ModelConfig) -> Slot:
        slot = Slot(config)
        self._start(self._load, "npuserve-load", slot)
        self.slots = {**self.slots, config.served_name: slot}
        return slot

    def _load(self, slot: Slot) -> None:
        name = slot.config.served_name
        try:
            with reporting(name, self._report):
                logger.info("Loading %s.", name)
                report("waiting")
                pending = self._loader.prepare(slot.config)
                self._make_room(pending)
                loaded = self._loader.load(pending)
                self._adapters.attach_all(loaded.model)
                report("ready")
        except EngineError as error:
            return self._fail(slot, type(error), str(error))
        except Exception as error:
            logger.exception("Loading %s failed unexpectedly.", name)
            return self._fail(slot, LoadError, f"Cannot load {name}: {summarize(error)}.")
        with self._lock:
            self._loop.add_worker(name, loaded.worker)
            slot.loaded, slot.last_used = loaded, time.monotonic()
            slot.holders, slot.waiting = slot.waiting, set()
            self.errors.pop(name, None)
            self._note_garbage()
            for lease in list(slot.holders):
                if not lease.ready.done():  # An earlier one's callback may have released it.
                    lease.ready.set_result(None)
        return None

    def _report(self, progress: Progress) -> None:
        if self._closed and progress.stage != "failed":
            raise EngineStoppedError("The engine has stopped.")
        if self._on_progress:
            try:
                self._on_progress(progress)
            except Exception:
                logger.exception("The listener for progress failed.")

    def _make_room(self, pending: PendingModel) -> None:
        """Unloads idle models, the least recently used first, but only once that will be enough."""
        deadline = time.monotonic() + ROOM_SECONDS
        with self._lock:
            while not self._closed:
                idle = {n: since for n in self.slots if (since := self._idle_since(n)) is not None}
                leaving = self._loader.fewest_to_unload(pending, sorted(idle, key=idle.__getitem__))
                if leaving == []:
                    return self._loader.reserve(pending)
                if leaving:
                    self._drop(leaving[0], f"to make room for {pending.name}")
                elif time.monotonic() < deadline:
                    self._lock.wait(10 * _POLL_SECONDS)
                else:
                    busy = ", ".join(n for n in self.slots if n not in (*idle, pending.name))
                    raise OverloadedError(
                        f"There is no memory for {pending.name} while these are in use: {busy}."
                    )
        raise EngineStoppedError("The engine has stopped.")

    def _fail(self, slot: Slot, kind: type[EngineError], message: str) -> None:
        """Each gets an error of its own, since the first one's traceback holds the model."""
        name = slot.config.served_name
        with self._lock:
            if not self._closed:
                logger.error("%s was not loaded: %s", name, message)
            self.errors[name] = message
            self._forget(name)
            for lease in list(slot.waiting):
                if not lease.ready.done():
                    lease.ready.set_exception(kind(message))
            if slot.unloaded:
                slot.unloaded.set_result(None)

    # Unloading.

    def _unload_when_due(self) -> None:
        while self._wait_for_garbage():
            collect_garbage()

    def _wait_for_garbage(self) -> bool:
        """Unloads what is due, until there is garbage and a quiet moment. False once closed."""
        with self._lock:
            while not self._closed:
                for name in self.slots:
                    if name in self.slots and (reason := self._reason_to_unload(name)):
                        self._drop(name, reason)
                if self._has_garbage and self._is_quiet():
                    self._has_garbage = False
                    return True
                is_due = self._has_garbage or any(
                    each.unloaded or each.idle_limit < math.inf for each in self.slots.values()
                )
                self._lock.wait(_POLL_SECONDS if is_due else None)
        return False

    def _reason_to_unload(self, name: str) -> str | None:
        slot = self.slots[name]
        if (since := self._idle_since(name)) is None:
            return None
        if slot.unloaded:
            return "as asked"
        limit = slot.idle_limit
        return f"after {limit:g} s idle" if time.monotonic() - since > limit else None

    def _is_quiet(self) -> bool:
        start = time.monotonic() - _QUIET_SECONDS
        times = [self._last_used, *map(self._idle_since, self.slots)]
        return all(each is not None and each < start for each in times)

    def _drop(self, name: str, reason: str) -> None:
        """Its weights and caches are in no cycle, so they go with this last reference."""
        if not self._loop.remove_worker(name):  # A job has just come, without a lease.
            return
        slot = self.slots[name]
        self._adapters.detach_all(name)
        self._forget(name)
        slot.loaded = None
        logger.info("Unloaded %s %s.", name, reason)
        if slot.waiting:
            self._begin_load(slot.config).waiting |= slot.waiting
        if slot.unloaded:
            slot.unloaded.set_result(None)

    def _forget(self, name: str) -> None:
        self.slots = {other: slot for other, slot in self.slots.items() if other != name}
        self._loader.release(name)
        self._note_garbage()

    def _note_garbage(self) -> None:
        self._has_garbage, self._last_used = True, time.monotonic()
        self._lock.notify_all()


_ALL = WeakSet[Residency]()


@atexit.register
def _end_all_loads() -> None:
    """A thread that is inside PyTorch while the interpreter shuts down aborts the process."""
    for residency in list(_ALL):
        residency.close()
        residency.join()


def _pending() -> Future[None]:
    """One that its readers cannot cancel."""
    future = Future[None]()
    future.set_running_or_notify_cancel()
    return future

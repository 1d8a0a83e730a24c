"""Device memory that sequences with the same key share: an adapter, or what an encoder wrote."""

from collections import Counter, OrderedDict
from collections.abc import Iterable

from npu_engine.scheduling.cache_groups import CacheGroup
from npu_engine.scheduling.sequence import Sequence


class Slots(CacheGroup):
    """An idle slot keeps its key until another sequence needs the room.

    With `idle_first`, idle slots are reused before fresh ones, so that memory follows the load
    and not the uptime.
    """

    def __init__(self, name: str, count: int, *, idle_first: bool = False) -> None:
        self._name = name
        self._count = count
        self._idle_first = idle_first
        self._slot_of: OrderedDict[str, int] = OrderedDict()  # Least recently used first.
        self._users: Counter[str] = Counter()

    def can_admit(
        self, sequence: Sequence, prefix: int, num_staying: int, leaving: Iterable[Sequence]
    ) -> bool:
        key = sequence.slot_keys.get(self._name)
        users = self._users - Counter(each.slot_keys.get(self._name, "") for each in leaving)
        return key is None or key in users or len(users) < self._count

    def admit(self, sequence: Sequence, prefix: int) -> None:
        if (key := sequence.slot_keys.get(self._name)) is None:
            return
        if key not in self._slot_of:
            slot = len(self._slot_of)
            if slot == self._count or (self._idle_first and slot > len(self._users)):
                slot = self._slot_of.pop(next(k for k in self._slot_of if k not in self._users))
            self._slot_of[key] = slot
        self._users[key] += 1
        sequence.block_tables[self._name] = [self._slot_of[key]]

    def fork(self, parent: Sequence, beam: Sequence) -> None:
        self.admit(beam, 0)

    def release(self, sequence: Sequence) -> None:
        if (key := sequence.slot_keys.get(self._name)) is not None:
            self._users -= Counter([key])
            self._slot_of.move_to_end(key)
            del sequence.block_tables[self._name]

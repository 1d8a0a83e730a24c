"""The device's slots for LoRA adapters. More adapters than slots take turns in them."""

from collections import Counter, OrderedDict

from npu_engine.scheduling.sequence import Sequence


class AdapterSlots:
    """A cache group. The head of the queue waits for a slot, and nobody passes it."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._slot_of: OrderedDict[str, int] = OrderedDict()  # Least recently used first.
        self._users: Counter[str] = Counter()

    def can_admit(self, sequence: Sequence, running: int) -> bool:
        key = sequence.adapter_key
        return key is None or key in self._users or len(self._users) < self._count

    def admit(self, sequence: Sequence) -> None:
        if (key := sequence.adapter_key) is None:
            return
        if key not in self._slot_of:
            slot = len(self._slot_of)
            if slot == self._count:
                slot = self._slot_of.pop(next(k for k in self._slot_of if k not in self._users))
            self._slot_of[key] = slot
        self._users[key] += 1
        sequence.adapter_id = self._slot_of[key] + 1

    def grow(self, sequence: Sequence, length: int) -> bool:
        return True

    def commit(self, sequence: Sequence, before: int) -> None:
        pass

    def release(self, sequence: Sequence) -> None:
        if (key := sequence.adapter_key) is not None:
            self._users -= Counter([key])
            self._slot_of.move_to_end(key)
            sequence.adapter_id = 0

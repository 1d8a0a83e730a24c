"""The chats that `previous_response_id` can name. They are in memory, and apart for each key."""

import threading
from collections import Counter, OrderedDict, defaultdict

_BYTES_PER_ENTRY = 256


class ResponseStore:
    """Each client has an equal share, in which what was used longest ago makes room."""

    def __init__(self, max_bytes: float, clients: int) -> None:
        self._share = max_bytes / clients
        self._chats = defaultdict[int, OrderedDict[str, bytes]](OrderedDict)
        self._held = Counter[int]()
        self._lock = threading.Lock()

    def fits(self, nbytes: int) -> bool:
        return nbytes + _BYTES_PER_ENTRY <= self._share

    def get(self, client: int, response_id: str) -> bytes | None:
        with self._lock:
            if response_id in (chats := self._chats[client]):
                chats.move_to_end(response_id)
            return chats.get(response_id)

    def put(self, client: int, response_id: str, chat: bytes) -> bool:
        """False if it is too large to keep."""
        if not self.fits(len(chat)):
            return False
        with self._lock:
            if response_id not in (chats := self._chats[client]):
                chats[response_id] = chat
                self._held[client] += len(chat) + _BYTES_PER_ENTRY
            while self._held[client] > self._share:
                self._held[client] -= len(chats.popitem(last=False)[1]) + _BYTES_PER_ENTRY
        return True

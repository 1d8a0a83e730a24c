"""The host's memory, which all models share, whatever device they are held to."""

from npu_engine.errors import OutOfMemoryError


def format_bytes(nbytes: int) -> str:
    return f"{nbytes / 2**30:.1f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:.1f} MiB"


class Ledger:
    def __init__(self, capacity: int) -> None:
        self.free = capacity

    def reserve(self, nbytes: int, purpose: str) -> None:
        if nbytes > self.free:
            raise OutOfMemoryError(
                f"too little memory for {purpose}: {format_bytes(nbytes)} needed, "
                f"{format_bytes(self.free)} free"
            )
        self.free -= nbytes

"""What every request that waits for the engine may ask, and the limits that it is held to."""

from collections.abc import Iterator, Sequence

from pydantic import Field

from npu_engine import Engine, InvalidRequestError
from npu_server.api.bridge import QueueOptions
from npu_server.api.openai.schemas.common import Body
from npu_server.http.admission import current_claim
from npu_server.settings import Limits

# A field, how many it holds or asks for, and the most that it may.
Count = tuple[str, int, int]


class ModelBody(Body):
    """Of a request that may have to wait for its model to be loaded."""

    model: str | None = None

    def queueing(self, limits: Limits) -> QueueOptions:
        return QueueOptions(current_claim.get().arrival, 0, limits.request_timeout)

    def served_name(self, engine: Engine) -> str | None:
        return self.model

    @property
    def keep_alive_seconds(self) -> float | None:
        return None

    @property
    def has_files(self) -> bool:
        """Images or sounds, which take far more to prepare than their bytes suggest."""
        return False

    @property
    def may_need_grammar(self) -> bool:
        return False

    @property
    def choices_per_prompt(self) -> int:
        return 1


class QueuedBody(ModelBody):
    priority: int | None = Field(None, description="Lower goes first; 0 by default.")
    deadline_seconds: float | None = Field(None, gt=0, description="Shortens the server's own.")

    def queueing(self, limits: Limits) -> QueueOptions:
        """It is called first, so that a request past a limit costs nothing more."""
        for name, count, limit in self.counts(limits):
            if count > limit:
                raise InvalidRequestError(f"{name} takes at most {limit}, not {count}.", name)
        seconds = min(limits.request_timeout, self.deadline_seconds or limits.request_timeout)
        return QueueOptions(current_claim.get().arrival, self.priority or 0, seconds)

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield from ()


def count_of(given: str | Sequence[object] | None) -> int:
    """Of a field that takes one text, as a string or as token ids, or a list of them."""
    if not given:
        return 0
    return 1 if isinstance(given, str) or isinstance(given[0], int) else len(given)

"""The requests that a simulation is given: made up, or from a recorded trace."""

import os
import random
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationError

from npu_engine.config import Default, flag
from npu_engine.errors import LoadError

MAX_REQUESTS, MAX_TOKENS_OUT = 20_000, 1_000_000
_TOKENS_PER_HASH = 512  # In a trace.
_LONGEST_LINE = 1 << 20
_MADE_UP = ("tokens_in", "tokens_out", "requests", "shared_prefix")


class _Unstated(float):
    """Tells the default from the same number given on purpose."""


_USUAL_RATE = _Unstated(1)


class Arrival(NamedTuple):
    time: float  # In seconds, if one came each second on average.
    tokens_in: int
    tokens_out: int
    # How its prompt starts: runs of tokens, each as a number that others may share, and a length.
    shared: tuple[tuple[int, int], ...]

    def tokens(self, own: int) -> list[int]:
        """`own` is a number that no other request has."""
        start = [-1 - number for number, length in self.shared for _ in range(length)]
        return start[: self.tokens_in] + [own] * (self.tokens_in - len(start))


class _Recorded(BaseModel):
    """A line of a trace, in the form that Mooncake publishes."""

    timestamp: float = Field(allow_inf_nan=False)  # In milliseconds.
    input_length: int = Field(gt=0)
    output_length: int = Field(gt=0)
    hash_ids: list[int] = []


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """Requests that arrive at random, or as in a `trace`. Rates are in requests a second."""

    request_rate: float = _USUAL_RATE  # A trace has its own, unless this is given.
    tokens_in: int = Default(128)
    tokens_out: int = Default(128)
    requests: int = Default(256)
    target_rate: float | None = None  # For all replicas together; by default, `request_rate`.
    shared_prefix: int | None = None  # Of `tokens_in`, those that all prompts start with.
    trace: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name in ("request_rate", "target_rate", *_MADE_UP):
            if (value := getattr(self, name)) is None or isinstance(value, Default):
                continue
            if not 1e-6 <= value <= 1e9:
                raise LoadError(f"{flag(name)} must be positive, not {value}.")
            if self.is_recorded and name in _MADE_UP:
                raise LoadError(f"--trace says what the requests are; leave out {flag(name)}.")
        if (self.shared_prefix or 0) > self.tokens_in:
            raise LoadError("--shared-prefix is a part of --tokens-in, so it cannot be longer.")
        _check_size(self.requests, self.requests * self.tokens_out, "lower --requests")

    @property
    def is_recorded(self) -> bool:
        return self.trace is not None

    @property
    def rate(self) -> float:
        if self.is_recorded and isinstance(self.request_rate, _Unstated):
            return self._recorded_rate
        return float(self.request_rate)

    @cached_property
    def arrivals(self) -> list[Arrival]:
        if self.is_recorded:
            return self._recorded_arrivals()
        seeded, shared = random.Random(0), ((0, self.shared_prefix),) if self.shared_prefix else ()
        times = accumulate((seeded.expovariate(1) for _ in range(self.requests - 1)), initial=0.0)
        return [Arrival(time, self.tokens_in, self.tokens_out, shared) for time in times]

    def check_fit(self, context: int) -> None:
        if (length := max(each.tokens_in + each.tokens_out for each in self.arrivals)) > context:
            what = (
                "A request of the trace comes"
                if self.trace
                else "--tokens-in and --tokens-out come"
            )
            raise LoadError(f"{what} to {length}, but the context is {context}.")

    def _recorded_arrivals(self) -> list[Arrival]:
        numbers: dict[int, int] = {}  # A hash may be too wide for a token.

        def arrival(line: _Recorded) -> Arrival:
            hashes = line.hash_ids[: -(-line.input_length // _TOKENS_PER_HASH)]
            shared = tuple((numbers.setdefault(h, len(numbers)), _TOKENS_PER_HASH) for h in hashes)
            seconds = (line.timestamp - self._lines[0].timestamp) / 1000
            return Arrival(
                seconds * self._recorded_rate, line.input_length, line.output_length, shared
            )

        return list(map(arrival, self._lines))

    @property
    def _recorded_rate(self) -> float:
        return (
            1000 * (len(self._lines) - 1) / (self._lines[-1].timestamp - self._lines[0].timestamp)
        )

    @cached_property
    def _lines(self) -> list[_Recorded]:
        lines, number = [], 0
        try:
            with Path(self.trace or "").open(encoding="utf-8-sig") as file:
                texts = islice(iter(lambda: file.readline(_LONGEST_LINE), ""), 2 * MAX_REQUESTS + 2)
                for number, text in enumerate(texts, 1):  # noqa: B007
                    lines += [_Recorded.model_validate_json(text)] if text.strip() else []
        except ValidationError as error:
            fault = error.errors()[0]
            cause = " ".join([*map(str, fault["loc"]), fault["msg"]])
            raise LoadError(f"Line {number} of --trace cannot be used: {cause}.") from error
        except (OSError, UnicodeError) as error:
            raise LoadError(f"--trace cannot be read: {error}.") from error
        _check_size(len(lines), sum(each.output_length for each in lines), "shorten --trace")
        if len({each.timestamp for each in lines}) < 2:
            raise LoadError("--trace needs requests at two or more different times.")
        return sorted(lines, key=lambda each: each.timestamp)


def _check_size(requests: int, tokens_out: int, remedy: str) -> None:
    if requests > MAX_REQUESTS or tokens_out > MAX_TOKENS_OUT:
        raise LoadError(
            f"A simulation takes up to {MAX_REQUESTS:,} requests, which write up to "
            f"{MAX_TOKENS_OUT:,} tokens in all; {remedy}."
        )

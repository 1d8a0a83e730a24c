"""One series as the model sees it: scaled, with its lags and features."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.errors import InvalidRequestError

_LARGEST = 1e30
_LARGEST_FEATURE = 1e15  # A norm squares it, in float32.


@dataclass(frozen=True, kw_only=True)
class Series:
    """The fields are named as in transformers, and hold lists or arrays with no batch axis."""

    past_values: Any  # [time], or [time, variables]. None or NaN is a value that is missing.
    past_time_features: Any = None  # [time, features]
    future_time_features: Any = None  # [steps, features]. It says how far to forecast.
    static_categorical_features: Any = None
    static_real_features: Any = None
    prediction_length: int | None = None  # How many steps to forecast, if not the model's own.

    def steps(self, usual: int, most: int) -> int:
        steps = usual if self.prediction_length is None else self.prediction_length
        if not isinstance(steps, Integral) or not 1 <= steps <= most:
            message = f"prediction_length must be from 1 to {most}, not {steps}."
            raise InvalidRequestError(message, "prediction_length")
        return int(steps)

    def values_alone(self) -> Array:
        """[time], for a model that takes one variable and no features."""
        for name, given in vars(self).items():
            if name.endswith("_features") and given is not None:
                raise InvalidRequestError(f"This model takes no {name}; leave that out.", name)
        return _read(self, "past_values", (range(1, 2**31),), gaps=True)


class ScaledSeries:
    def __init__(self, series: Series, config: Any, tables: Sequence[Array], horizon: int) -> None:
        self._lags = np.array(config.lags_sequence)
        context, variables, clocks = (
            config.context_length,
            config.input_size,
            config.num_time_features,
        )
        clocks += config.num_dynamic_real_features
        history = context + int(self._lags.max())
        by_time = (range(history, 2**31),) + ((variables,) if variables > 1 else ())
        values = _read(series, "past_values", by_time, gaps=True).reshape(-1, variables)
        past = _read(series, "past_time_features", (len(values), clocks))[-context:]
        self._future = _read(series, "future_time_features", (range(1, horizon + 1), clocks))
        self.steps = series.steps(len(self._future), len(self._future))

        seen = ~np.isnan(values[-history:])
        values = np.where(seen, values[-history:], 0)
        self.loc, self.scale = _fit_scale(values[-context:], seen[-context:], config.scaling)
        self.history = (values - self.loc) / self.scale
        reals = _read(series, "static_real_features", (config.num_static_real_features,))
        sizes = (np.log1p(np.abs(self.loc)), np.log(self.scale))
        self._static = np.concatenate([*_look_up(series, tables), reals, *sizes])
        given = {"past_values": self.history, "static_real_features": reals}
        given |= {"past_time_features": past, "future_time_features": self._future}
        for name, features in given.items():
            if (np.abs(features) > _LARGEST_FEATURE).any():
                message = f"{name} passes ±{_LARGEST_FEATURE:g}, as the model would see it."
                raise InvalidRequestError(message, name)
        ends = range(history - context, history)
        self.encoder_input = np.stack(
            [self._features(self.history[:end], now) for end, now in zip(ends, past, strict=True)]
        )

    def decoder_input(self, values: Array, step: int) -> Array:
        """`values` are the scaled ones so far."""
        return self._features(values, self._future[step])

    def _features(self, before: Array, now: Array) -> Array:
        lagged = before[len(before) - self._lags].T.ravel()
        return np.concatenate([lagged, self._static, now], dtype=np.float32)


def _fit_scale(values: Array, seen: Array, scaling: object) -> tuple[Array, Array]:
    counts = np.maximum(seen.sum(0), 1)
    zeros = np.zeros(len(counts))
    if scaling == "std":
        loc = values.sum(0) / counts
        return loc, np.sqrt(np.square((values - loc) * seen).sum(0) / counts + 1e-5)
    if scaling in ("mean", True):
        return zeros, np.maximum(np.abs(values).sum(0) / counts, 1e-10)
    return zeros, zeros + 1


def _look_up(series: Series, tables: Sequence[Array]) -> list[Array]:
    name = "static_categorical_features"
    ids = _read(series, name, (len(tables),))
    if not all(
        id_ % 1 == 0 and 0 <= id_ < len(table) for id_, table in zip(ids, tables, strict=True)
    ):
        counts = [len(table) for table in tables]
        raise InvalidRequestError(f"{name} must be whole numbers from 0, below {counts}.", name)
    return [table[int(id_)] for id_, table in zip(ids, tables, strict=True)]


def _read(series: Series, name: str, shape: tuple[int | range, ...], gaps: bool = False) -> Array:
    """What the model has no features for may be left out."""
    given = getattr(series, name)
    sizes = [size if isinstance(size, range) else range(size, size + 1) for size in shape]
    if given is None and shape[-1] == 0:
        return np.zeros([size[-1] for size in sizes])
    wanted = f"{name} must have the shape [{', '.join(map(_describe, sizes))}]"
    try:
        values = np.array(given, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidRequestError(f"{wanted}, and hold numbers.", name) from error
    if values.ndim != len(sizes) or any(
        n not in s for n, s in zip(values.shape, sizes, strict=True)
    ):
        found = "it is missing" if given is None else f"it has {list(values.shape)}"
        raise InvalidRequestError(f"{wanted}, but {found}.", name)
    if not ((np.abs(values) < _LARGEST) | (gaps & np.isnan(values))).all():
        raise InvalidRequestError(f"{name} must hold numbers within ±{_LARGEST:g}.", name)
    return values


def _describe(size: range) -> str:
    if size.stop == 2**31:
        return f"at least {size.start}"
    return str(size.start) if len(size) == 1 else f"{size.start} to {size[-1]}"

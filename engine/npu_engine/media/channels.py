"""Mixes a recording's channels to one."""

import numpy as np

_CANCELLING = 4  # Turning channels over must raise the mix's power this many times.


class Downmix:
    """An average, with any channel that was wired backwards turned over, lest it cancel the rest.

    The signs carry over from run to run, since each change of them is a click.
    """

    def __init__(self, channels: int) -> None:
        self._signs = np.ones(channels, np.float32)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """[channels, samples] -> [samples]"""
        if len(samples) == 1:
            return samples.ravel()
        centred = samples - samples.mean(axis=1, keepdims=True)
        loudest = np.square(centred).sum(axis=1).argmax()
        aligned = np.where((centred * centred[loudest]).sum(axis=1) < 0, -1, 1).astype(np.float32)
        if _mix(centred, aligned).var() > _CANCELLING * _mix(centred, self._signs).var():
            self._signs = aligned * aligned[0]
        return _mix(samples, self._signs)


def _mix(samples: np.ndarray, signs: np.ndarray) -> np.ndarray:
    mono: np.ndarray = (samples * signs[:, None]).mean(axis=0)
    return mono

"""Word times, from where some heads of cross-attention look while each token is chosen."""

import codecs
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_engine.device.arrays import Array

_SMOOTHING = 7
_UNSPACED = {"zh", "ja", "th", "lo", "my", "yue"}


def token_starts(attention: Array) -> Array:
    """[heads, tokens, positions] -> the position at which each token starts."""
    affinity = np.zeros(attention.shape[1:])
    for head in attention:
        scaled = (head - head.mean(axis=0)) / (head.std(axis=0) + 1e-12)
        padded = np.pad(scaled, [(0, 0), (_SMOOTHING // 2,) * 2], "reflect")
        affinity += np.sort(sliding_window_view(padded, _SMOOTHING, axis=1))[..., _SMOOTHING // 2]
    return warp(-affinity)


def warp(costs: Array) -> Array:
    """Where the cheapest path that goes right, down or diagonally enters each row."""
    rows, columns = costs.shape
    sums = costs.cumsum(axis=1)
    # totals[row, j] is the cheapest path's cost to that cell. Entering the row at k <= j costs
    # entry[k] + sums[j] - sums[k - 1], so a row is one running minimum.
    totals, offers = sums.copy(), np.zeros_like(sums)
    for row in range(1, rows):
        above = totals[row - 1]
        entry = np.minimum(above, np.concatenate([[np.inf], above[:-1]]))
        offers[row] = entry - (sums[row] - costs[row])
        totals[row] = sums[row] + np.minimum.accumulate(offers[row])

    starts, column = np.zeros(rows, int), columns - 1
    for row in range(rows - 1, 0, -1):
        starts[row] = column = int(offers[row, : column + 1].argmin())
        column -= bool(column and totals[row - 1, column - 1] <= totals[row - 1, column])
    return starts


def split_words(pieces: Sequence[bytes], language: str | None) -> list[tuple[str, int, int]]:
    """Each word, with its first token's index and the one after its last. Punctuation stays on."""
    words: list[tuple[str, int, int]] = []
    for text, first, stop in _whole_characters(pieces):
        previous = words[-1][0] if words else ""
        is_unspaced = language in _UNSPACED and not (previous[-1:] + text[0]).isascii()
        breaks = text[0].isspace() or (is_unspaced and text[0].isalnum())
        if not words or (breaks and previous.strip()):
            words.append((text, first, stop))
        else:
            words[-1] = (previous + text, words[-1][1], stop)
    return [(word.strip(), first, stop) for word, first, stop in words if word.strip()]


def _whole_characters(pieces: Sequence[bytes]) -> Iterator[tuple[str, int, int]]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text, first = "", 0
    for stop, piece in enumerate(pieces, 1):
        text += decoder.decode(piece, final=stop == len(pieces))
        if not decoder.getstate()[0]:
            if text:
                yield text, first, stop
            text, first = "", stop

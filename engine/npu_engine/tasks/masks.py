"""Sets of tokens as the device takes them: a bit a token."""

from collections.abc import Iterable

import numpy as np

from npu_engine.device.arrays import Array


def mask_words(vocab_size: int) -> int:
    return -(-vocab_size // 32)


def token_mask(tokens: Iterable[int], vocab_size: int) -> Array:
    flags = blank_flags(vocab_size)
    flags[list(tokens)] = True
    return pack_flags(flags)


def blank_flags(vocab_size: int) -> Array:
    return np.zeros(32 * mask_words(vocab_size), bool)


def pack_flags(flags: Array) -> Array:
    return np.packbits(flags, bitorder="little").view(np.uint32)

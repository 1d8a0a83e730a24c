"""Sets of tokens as the device takes them: a bit a token."""

from collections.abc import Iterable

import numpy as np


def mask_words(vocab_size: int) -> int:
    return -(-vocab_size // 32)


def token_mask(tokens: Iterable[int], vocab_size: int) -> np.ndarray:
    flags = blank_flags(vocab_size)
    flags[list(tokens)] = True
    return pack_flags(flags)


def full_mask(vocab_size: int) -> np.ndarray:
    return pack_flags(np.arange(32 * mask_words(vocab_size)) < vocab_size)


def blank_flags(vocab_size: int) -> np.ndarray:
    return np.zeros(32 * mask_words(vocab_size), bool)


def pack_flags(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little").view(np.uint32)

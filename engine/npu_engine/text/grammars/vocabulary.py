"""A tokenizer as llguidance wants it."""

import weakref
from collections.abc import Collection

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper

from npu_engine.text.masks import token_mask
from npu_engine.text.tokenizer import Tokenizer


class GrammarVocabulary:
    """Its bytes are those that an answer's text is made of, so the two cannot disagree."""

    def __init__(self, tokenizer: Tokenizer, size: int, end_tokens: Collection[int]) -> None:
        self._tokenizer = tokenizer
        self.tokens = [tokenizer.token_bytes(token) for token in range(size)]
        special = {*tokenizer.special_tokens, *end_tokens}
        self._plain = {
            data: token for token, data in enumerate(self.tokens) if token not in special
        }
        self.special_token_ids = sorted(token for token in special if token < size)
        self.bos_token_id, self.eos_token_id = None, min(end_tokens)
        self.not_ends = ~token_mask(end_tokens, size).view(np.int32)
        # The collector cannot see a cycle through Rust, which would outlive the model's unload.
        self.native = LLTokenizer(
            TokenizerWrapper(weakref.proxy(self)), eos_token=sorted(end_tokens)
        )

    def __call__(self, data: bytes) -> list[int]:
        """Text that a grammar forces is split as the model is used to, where that loses nothing."""
        ids = self._tokenizer.encode(data.decode(errors="replace"), add_special_tokens=False).ids
        pieces = list(map(self._tokenizer.token_bytes, ids))
        if pieces[:1] == [b" "] and not data.startswith(b" "):  # SentencePiece adds it.
            del pieces[0]
        if b"".join(pieces) != data or not all(piece in self._plain for piece in pieces):
            pieces = [bytes([byte]) for byte in data]
        return [self._plain[piece] for piece in pieces if piece in self._plain]

"""Compiles grammars for one model, on the caller's thread, and keeps the latest."""

import json
import threading
from collections.abc import Collection, Sequence
from functools import lru_cache

from llguidance import LLMatcher, LLParserLimits

from npu_engine.errors import InvalidRequestError, summarize
from npu_engine.tasks.constraints.guide import Guide
from npu_engine.tasks.constraints.schemas import Grammar
from npu_engine.tasks.constraints.vocabulary import Vocabulary
from npu_engine.tasks.tokenizer import Tokenizer

CACHED_GRAMMARS = 64

# A state takes 1-2 kB, and each running request has its own.
_LIMITS = LLParserLimits(max_lexer_states=50_000, verbose_errors=False)


class GrammarCompiler:
    def __init__(self, tokenizer: Tokenizer, vocab_size: int, end_tokens: Collection[int]) -> None:
        self._tokenizer, self._vocab_size, self._end_tokens = tokenizer, vocab_size, end_tokens
        self._vocabulary: Vocabulary | None = None
        self._building = threading.Lock()
        self._compiled = lru_cache(CACHED_GRAMMARS)(self._compile)

    def guide(self, grammars: Sequence[Grammar], param: str) -> Guide:
        """The first grammar may refer to the others by name. `param` is the field they are from."""
        return self._compiled(json.dumps({"grammars": grammars}), param)

    def _compile(self, source: str, param: str) -> Guide:
        if not self._end_tokens:
            raise InvalidRequestError("This model has no end token, which a grammar needs.", param)
        with self._building:
            self._vocabulary = self._vocabulary or Vocabulary(
                self._tokenizer, self._vocab_size, self._end_tokens
            )
        matcher = LLMatcher(self._vocabulary.native, source, log_level=0, limits=_LIMITS)
        guide = Guide(matcher, self._vocabulary.not_ends, param)
        if matcher.is_error():
            cause = summarize(matcher.get_error())
            raise InvalidRequestError(f"{param} cannot be enforced: {cause}.", param)
        return guide

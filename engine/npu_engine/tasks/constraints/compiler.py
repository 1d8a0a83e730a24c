"""Compiles grammars for one model, on the caller's thread, and keeps the latest."""

import json
import threading
from collections.abc import Collection, Sequence
from functools import lru_cache

from llguidance import LLMatcher

from npu_engine.errors import InvalidRequestError, summarize
from npu_engine.tasks.constraints import trial
from npu_engine.tasks.constraints.guide import Guide
from npu_engine.tasks.constraints.schemas import Grammar
from npu_engine.tasks.constraints.vocabulary import Vocabulary
from npu_engine.tasks.tokenizer import Tokenizer

CACHED_GRAMMARS = 64

# llguidance's messages that do not name their cause.
_CAUSES = {
    "Resource '": "a $ref may point only inside the schema: ",
    "Pointer '": "a $ref leads nowhere: ",
    "regex parse error": "a pattern is not supported: ",
    "NoExtensionBias": "no answer fits it, as when a $ref or a rule leads only to itself: ",
}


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
        if not trial.survives(source):
            raise InvalidRequestError(
                f"{param} is too complex: it takes over {trial.CPU_SECONDS} s to compile, or has "
                "too long a chain of $ref or of rules.",
                param,
            )
        matcher = LLMatcher(self._vocabulary.native, source, log_level=0, limits=trial.LIMITS)
        guide = Guide(matcher, self._vocabulary.not_ends, param)
        if matcher.is_error():
            error = summarize(matcher.get_error())
            cause = "".join(cause for opening, cause in _CAUSES.items() if opening in error)
            raise InvalidRequestError(f"{param} cannot be enforced: {cause}{error}.", param)
        return guide

"""Compiles grammars for one model, on the caller's thread, and keeps the latest."""

import json
import threading
from collections.abc import Collection, Sequence
from functools import lru_cache
from weakref import WeakValueDictionary

from llguidance import LLMatcher

from npu_engine.errors import InvalidRequestError, OverloadedError, summarize
from npu_engine.text.grammars import trial
from npu_engine.text.grammars.matcher import GrammarMatcher
from npu_engine.text.grammars.schemas import Grammar
from npu_engine.text.grammars.vocabulary import GrammarVocabulary
from npu_engine.text.tokenizer import Tokenizer

CACHED_GRAMMARS = 64
MAX_TRIALS = 16  # At once. Each holds a thread of its caller's.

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
        self._vocabulary: GrammarVocabulary | None = None
        self._building = threading.Lock()
        self._trials = threading.Semaphore(MAX_TRIALS)
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._compiled = lru_cache(CACHED_GRAMMARS)(self._compile)

    def matcher(self, grammars: Sequence[Grammar], param: str) -> GrammarMatcher:
        """The first grammar may refer to the others by name. `param` is the field they are from."""
        if not self._end_tokens:
            raise InvalidRequestError("This model has no end token, which a grammar needs.", param)
        source = json.dumps({"grammars": grammars})
        with self._building:
            vocabulary = self._vocabulary = self._vocabulary or GrammarVocabulary(
                self._tokenizer, self._vocab_size, self._end_tokens
            )
            lock = self._locks.setdefault(source, threading.Lock())
        with lock:  # Those who ask for a grammar together compile it once.
            compiled = self._compiled(source, vocabulary, param)
        if isinstance(compiled, str):
            raise InvalidRequestError(f"{param} {compiled}.", param)
        return compiled

    def _compile(
        self, source: str, vocabulary: GrammarVocabulary, param: str
    ) -> GrammarMatcher | str:
        """A refusal is returned, so that it too is cached."""
        if not self._trials.acquire(blocking=False):
            raise OverloadedError("Too many new grammars are being compiled.")
        try:
            if problem := trial.problem(source):
                return problem
        finally:
            self._trials.release()
        native = LLMatcher(vocabulary.native, source, log_level=0, limits=trial.LIMITS)
        matcher = GrammarMatcher(native, vocabulary.not_ends, param)
        if native.is_error():
            error = summarize(native.get_error())
            cause = "".join(cause for opening, cause in _CAUSES.items() if opening in error)
            return f"cannot be enforced: {cause}{error}"
        return matcher

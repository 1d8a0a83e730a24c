"""A model as callers see it, whatever its kind."""

import operator
from collections.abc import Collection, Iterable
from typing import Literal

from npu_engine.errors import ContextLengthError, InvalidRequestError
from npu_engine.text.tokenizer import MARK, Tokenizer

_ALWAYS_COUNTED = 1 << 17  # Tokens. Clients count a text that does not fit, to know what to cut.

Ability = Literal[
    "generate",
    "transcribe",
    "embed",
    "rerank",
    "classify",
    "pool",
    "see",
    "forecast",
    "detect",
    "estimate_depth",
    "draw",
]


class ServedModel:
    """Any thread may use it. Whatever can be refused is refused here, before the queue."""

    model_type = ""  # As in its config.json.

    def __init__(self, name: str, max_model_len: int, abilities: Collection[Ability]) -> None:
        self.name = self.base_name = name
        self.max_model_len = max_model_len
        self.abilities = frozenset(abilities)


class TokenModel(ServedModel):
    """One that is given text."""

    tokenizer: Tokenizer
    vocab_size: int

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        self._check_length(text, "prompt")
        return list(self.tokenizer.encode(text, add_special_tokens).ids)

    def check_ids(self, tokens: Iterable[int], param: str) -> list[int]:
        """As plain ints, whatever kind of integer they were."""
        try:
            ids = list(map(operator.index, tokens))
        except TypeError as error:
            raise InvalidRequestError(f"{param} must hold whole numbers.", param) from error
        for token in (min(ids, default=0), max(ids, default=0)):
            if not 0 <= token < self.vocab_size:
                message = f"{param} holds the token id {token}, outside 0 to {self.vocab_size - 1}."
                raise InvalidRequestError(message, param)
        return ids

    def _check_length(self, text: str, param: str) -> str:
        """Refuses one that is far too long, since tokenizing takes 200 bytes a token."""
        characters = len(text) - text.count(MARK) * len(MARK)
        most = max(2 * self.max_model_len, _ALWAYS_COUNTED)
        if characters > self.max_model_len * self.tokenizer.longest_token:
            detail = f"the prompt has {characters} characters, which cannot fit"
        elif self.tokenizer.has_more_tokens(check_text(text, param), most):
            detail = f"the prompt has over {most} tokens"
        else:
            return text
        raise ContextLengthError(self.max_model_len, detail, param)


def check_text(text: str, param: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequestError("The text holds a lone surrogate.", param) from error
    return text

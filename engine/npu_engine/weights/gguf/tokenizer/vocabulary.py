"""A file's tokens, and the roles that some of them have."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from gguf import TokenType

from npu_engine.weights.gguf.metadata import Metadata

# transformers' name for a role, and the file's keys for it. "seperator" is GGUF's spelling.
_ROLES = {
    "bos": "bos_token_id",
    "eos": "eos_token_id",
    "unk": "unknown_token_id",
    "sep": "seperator_token_id",
    "pad": "padding_token_id",
    "cls": "cls_token_id",
    "mask": "mask_token_id",
}
# A file names one end token where the original listed several, so the others are known by text.
_ENDS = {
    *("<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>"),
    *("<|end|>", "<|return|>", "<|call|>", "<EOT>", "▁<EOT>", "[EOT]", "[EOS]", "</s>"),
    *("<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<end_of_utterance>"),
    "<\uff5cend▁of▁sentence\uff5c>",
}
# Control tokens that converters mark otherwise, so that llama.cpp prints them or by mistake.
_CONTROLS = {
    *("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", '<|"|>'),
    *("<start_of_turn>", "<|im_start|>", *_ENDS - {"</s>"}),
}
_ORDINARY = (TokenType.NORMAL, TokenType.USER_DEFINED)
_BRACKETED = re.compile(r"<.+>|\[.+\]")
_PADDING = re.compile(r"\[PAD\d+\]")


class Vocabulary:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.keys = keys = Metadata(metadata, "tokenizer.ggml.")
        self.tokens = tokens = keys.array("tokens", str)
        self.types = [int(TokenType.NORMAL)] * len(tokens)
        if "token_type" in keys:
            self.types = list(keys.array("token_type", int, len(tokens)))
        if unknown := {*self.types} - {*TokenType}:
            raise keys.invalid("token_type", f"holds {min(unknown)}")
        self.roles = {role: self._id(key) for role, key in _ROLES.items() if key in keys}
        stated = [self._id(key) for key in ("eot_token_id", "eom_token_id") if key in keys]
        if "eos_token_ids" in keys:
            stated += [self._id("eos_token_ids", id_) for id_ in keys.array("eos_token_ids", int)]
        for id_, token in enumerate(tokens):
            if token in _CONTROLS:
                self.types[id_] = TokenType.CONTROL
        self.end_tokens = sorted({*stated, *self._ends()})
        for id_ in (*self.end_tokens, *self.roles.values()):
            # A config may also give a role to an ordinary token, such as padding with "!".
            if self.types[id_] in _ORDINARY and _BRACKETED.fullmatch(tokens[id_]):
                self.types[id_] = TokenType.CONTROL

    def ids(self, pieces: list[str]) -> dict[str, int]:
        """`pieces` are the tokens as the original spelled them."""
        count = len(pieces)
        # The converter pads the vocabulary to the size of the embedding table.
        while count and _PADDING.fullmatch(pieces[count - 1]):
            count -= 1
        ids = {piece: id_ for id_, piece in enumerate(pieces[:count])}
        if len(ids) < count:
            ((twice, _),) = Counter(pieces[:count]).most_common(1)
            raise self.keys.invalid("tokens", f"holds {twice!r:.100} twice")
        return ids

    def scores(self) -> list[float]:
        return self.keys.array("scores", float, len(self.tokens))

    def _ends(self) -> list[int]:
        pairs = enumerate(zip(self.tokens, self.types, strict=True))
        ends = {
            text: id_ for id_, (text, kind) in pairs if kind == TokenType.CONTROL and text in _ENDS
        }
        if "<|return|>" in ends:  # In Harmony, it ends one message of several in a reply.
            ends.pop("<|end|>", None)
        return [*ends.values(), *([self.roles["eos"]] if "eos" in self.roles else [])]

    def _id(self, key: str, id_: int | None = None) -> int:
        id_ = self.keys.get(key, int) if id_ is None else id_
        if not 0 <= id_ < len(self.tokens):
            raise self.keys.invalid(key, f"is {id_}, and there are {len(self.tokens)} tokens")
        return id_

"""The files that transformers would save for the tokenizer."""

import json
from collections.abc import Mapping
from typing import Any

from gguf import TokenType
from tokenizers import normalizers, pre_tokenizers, processors

from npu_engine.weights.gguf.metadata import Metadata
from npu_engine.weights.gguf.tokenizer.models import ADDED, MODELS
from npu_engine.weights.gguf.tokenizer.vocabulary import Vocabulary

_HARMLESS = (
    *(f"fim_{part}_token_id" for part in ("pre", "suf", "mid", "pad", "rep", "sep")),
    *(f"{part}_token_id" for part in ("prefix", "suffix", "middle")),
    *("token_type_count", "clean_spaces"),
    "suppress_tokens",  # As in a generation_config.json, it is only a recommendation.
)
_OFF = (
    *("add_unknown_token", "add_padding_token", "add_mask_token", "add_cls_token"),
    *("normalizer.nfc", "normalizer.lowercase", "normalizer.strip_accents"),
)


class TokenizerFiles:
    """Refuses at once what the keys show to be unsupported, and builds the large file if asked."""

    def __init__(self, metadata: Mapping[str, Any], architecture: str, table_rows: int) -> None:
        self._vocabulary = vocabulary = Vocabulary(metadata)
        keys = vocabulary.keys
        if (kind := keys.get("model", str)) not in MODELS:
            raise keys.unsupported("model")
        self._model = MODELS[kind](vocabulary, architecture)
        self._ids = vocabulary.ids(self._model.pieces)
        if len(self._ids) > table_rows:
            raise keys.invalid("tokens", f"has {len(self._ids)}, for {table_rows} embeddings")
        self._roles = {r: id_ for r, id_ in vocabulary.roles.items() if id_ < len(self._ids)}
        self._frame = self._framing(is_wordpiece=kind == "bert")
        self._templates = _chat_templates(Metadata(metadata, "tokenizer."))
        self.end_tokens = sorted({*vocabulary.end_tokens, *self._ids_of("eos")})
        keys.ignore(*_HARMLESS)
        for key in _OFF:
            keys.allow(key, False)
        keys.refuse_unread()

    def token_ids(self) -> dict[str, int | None]:
        """For config.json, whose defaults might lie outside the vocabulary."""
        return {f"{role}_token_id": self._roles.get(role) for role in ("bos", "eos", "pad")}

    def config(self, chat_template: str | None = None) -> dict[str, Any]:
        """tokenizer_config.json."""
        config: dict[str, Any] = {"tokenizer_class": "TokenizersBackend"}
        for role, id_ in self._roles.items():
            if self._vocabulary.types[id_] in ADDED:  # transformers would make any other one so.
                config[f"{role}_token"] = self._model.pieces[id_]
        templates = {"default": chat_template} if chat_template else self._templates
        if templates.keys() == {"default"}:
            config["chat_template"] = templates["default"]
        elif templates:
            config["chat_template"] = [{"name": n, "template": t} for n, t in templates.items()]
        return config

    def tokenizer(self) -> dict[str, Any]:
        """tokenizer.json."""
        made, types = self._model, self._vocabulary.types
        added = [
            {
                "id": id_,
                "content": piece,
                "special": types[id_] != TokenType.USER_DEFINED,
                # The converter writes a SentencePiece token's "▁" as the space that it matches.
                "normalized": " " in self._vocabulary.tokens[id_] and " " not in piece,
                "single_word": False,
                "lstrip": piece == made.takes_space_before,
                "rstrip": made.takes_space_after(piece),
            }
            for piece, id_ in self._ids.items()
            if types[id_] in ADDED and piece
        ]
        steps = {
            "normalizer": made.normalizers and normalizers.Sequence(made.normalizers),
            "pre_tokenizer": made.pre_tokenizers and pre_tokenizers.Sequence(made.pre_tokenizers),
            "post_processor": self._frame,
            "decoder": made.decoder,
        }
        return {
            "version": "1.0",
            "added_tokens": added,
            **{name: json.loads(s.__getstate__()) if s else None for name, s in steps.items()},
            "model": made.model(self._ids),
        }

    def _ids_of(self, role: str) -> list[int]:
        return [self._roles[role]] if role in self._roles else []

    def _framing(self, is_wordpiece: bool) -> processors.TemplateProcessing:
        """The tokens around a text, and around a pair."""
        keys, made = self._vocabulary.keys, self._model
        adds = {
            "bos": keys.get("add_bos_token", bool, made.adds_bos),
            "eos": keys.get("add_eos_token", bool, made.adds_eos),
        }
        doubles = keys.get("add_sep_token", bool, made.adds_eos)
        if is_wordpiece:  # Its [SEP] counts as either, and BERT is never run without it.
            adds = dict.fromkeys(adds, True)
        for role in (role for role, is_added in adds.items() if is_added):
            if role not in self._roles:
                raise keys.invalid(f"{role}_token_id", "is missing")
        start, end = ([role] if is_added else [] for role, is_added in adds.items())
        single = [*start, "$A", *end]
        second = ["$B:1", "eos:1"] if is_wordpiece else [*(end if doubles else start), "$B", *end]
        special = [
            {"id": role, "ids": [self._roles[role]], "tokens": [made.pieces[self._roles[role]]]}
            for role in (*start, *end)
        ]
        return processors.TemplateProcessing(single, [*single, *second], special)


def _chat_templates(keys: Metadata) -> dict[str, str]:
    return {
        key.partition(".")[2] or "default": keys.get(key, str)
        for key in keys
        if key.partition(".")[0] == "chat_template"
    }

"""A model's tokenizer and chat template, safe to use from many threads at once."""

import codecs
import copy
import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, Self

import tokenizers
from transformers import AutoTokenizer, PreTrainedConfig, TokenizersBackend

from npu_engine.errors import InvalidRequestError, summarize
from npu_engine.models.towers.vision import Vision
from npu_engine.weights.checkpoint import Checkpoint
from npu_engine.weights.gguf.checkpoint import ARCHITECTURE_KEY

Message = Mapping[str, Any]

IMAGE_PLACE = "\0image\0"  # In a message's text.
# Breaks a control token's spelling. Digits pass unchanged through a template's filters.
MARK = str(10**15 + secrets.randbelow(9 * 10**15))

# Byte-level vocabularies spell a printable byte as itself, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + rank): byte for rank, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
_AT_ONCE = 16_384  # Characters or tokens, which take some milliseconds.
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


class Tokenizer:
    def __init__(
        self, checkpoint: Checkpoint, config: PreTrainedConfig, vision: type[Vision] | None = None
    ) -> None:
        with checkpoint.reading("the tokenizer"):
            self._templates = _from_pretrained(checkpoint, config)
            # Calling transformers' wrapper changes settings that all threads share; this does not.
            self._backend: tokenizers.Tokenizer = self._templates.backend_tokenizer
            self._takes_parts = vision is not None
            if vision:  # Older checkpoints keep the template with the processor.
                stored = (checkpoint.settings("chat_template.json") or {}).get("chat_template")
                own = self._templates.chat_template
                self._templates.chat_template = vision.template or stored or own
            added = self._backend.get_added_tokens_decoder()
            vocabulary = self._backend.get_vocab()
            if len(vocabulary) == len(added):
                raise FileNotFoundError("it has no vocabulary, such as a tokenizer.json")
        self._backend.no_truncation()
        self._backend.no_padding()
        self.end_token: int | None = self._templates.eos_token_id
        self.mask_token: int | None = self._templates.mask_token_id
        self.keeps_tail: bool = self._templates.truncation_side == "left"
        self.special_tokens = frozenset(id_ for id_, token in added.items() if token.special)
        self.added_tokens: dict[int, str] = {id_: token.content for id_, token in added.items()}
        self.named_tokens = frozenset(self._templates.all_special_ids)  # Those with a stated role.
        self.longest_token = max(map(len, vocabulary))  # In characters, or more.

        decoder = self._backend.decoder
        self._byte_level = decoder is not None and b'"ByteLevel"' in decoder.__getstate__()
        self._bytes = {id_: self.added_tokens[id_].encode() for id_ in self.special_tokens}
        self._template: str | None = None  # In place of its own.
        self.template_source = json.dumps(self._templates.chat_template, ensure_ascii=False)
        self._unmarking = cache(self._build_unmarking)

    def encode(self, text: str, add_special_tokens: bool = True) -> tokenizers.Encoding:
        # Only the batch call releases the GIL.
        return self._backend.encode_batch([text], add_special_tokens=add_special_tokens)[0]

    def token_for(self, role: str) -> str | None:
        """The text of the token with a role such as "bos" or "pad"."""
        text: str | None = getattr(self._templates, f"{role}_token")
        return text

    def has_more_tokens(self, text: str, limit: int) -> bool:
        """It counts by parts, and stops early. Each cut may add a few, so leave a margin."""
        if len(text.encode()) <= limit:  # A token has a byte at least.
            return False
        parts = (text[at : at + _AT_ONCE] for at in range(0, len(text), _AT_ONCE))
        counts = (len(self.encode(part.replace(MARK, ""), False)) for part in parts)
        return any(total > limit for total in accumulate(counts))

    def encode_bare(self, texts: list[str]) -> list[tokenizers.Encoding]:
        """With no special tokens, so that they can be cut before `frame` adds those."""
        return list(self._backend.encode_batch(texts, add_special_tokens=False))

    def encode_marked(self, text: str, controls: frozenset[int]) -> list[int]:
        """The text less each MARK. Only an unbroken spelling becomes one of the `controls`."""
        backend, own_ids = self._unmarking(controls)
        encoding = backend.encode_batch([text], add_special_tokens=False)[0]
        guarded = controls - {self._templates.unk_token_id}
        ids: list[int] = []
        for found, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            id_ = own_ids.get(found, found)
            if id_ in guarded and (spelling := self.added_tokens[id_]) not in text[start:end]:
                # A SentencePiece vocabulary may also hold it as an ordinary piece.
                ids += [token.id for each in spelling for token in backend.model.tokenize(each)]
            else:
                ids.append(id_)
        return ids

    def frame(
        self, first: tokenizers.Encoding, second: tokenizers.Encoding | None = None
    ) -> tokenizers.Encoding:
        """A text or a pair, as the model takes it."""
        return self._backend.post_process(first, second)

    def frame_length(self, parts: int) -> int:
        return int(self._backend.num_special_tokens_to_add(parts == 2))

    def with_template(self, template: str) -> Self:
        """The same tokenizer, with another chat template."""
        other = copy.copy(self)
        other._template, other.template_source = template, template
        return other

    @property
    def has_template(self) -> bool:
        return self._template is not None or self._templates.chat_template is not None

    def template_mentions(self, text: str) -> bool:
        return text in self.template_source

    def render_chat(self, messages: Sequence[Message], **options: Any) -> str:
        """`options` are those of transformers' `apply_chat_template`, and the template's own."""
        if not self.has_template:
            raise InvalidRequestError(
                "This model has no chat template; send it a plain prompt instead, or serve it "
                "with --chat-template.",
                "messages",
            )
        # A template that does not know the role would print it, or refuse it.
        developer = "developer" if self.template_mentions("developer") else "system"
        messages = [
            {**message, "role": developer} if message.get("role") == "developer" else message
            for message in messages
        ]
        messages = list(map(_in_parts, messages)) if self._takes_parts else messages
        options = {"add_generation_prompt": not options.get("continue_final_message")} | options
        options.setdefault("chat_template", self._template)
        try:
            return str(self._templates.apply_chat_template(messages, tokenize=False, **options))
        except Exception as error:  # A template is a program, and may raise anything.
            cause = summarize(error).replace(MARK, "")
            raise InvalidRequestError(
                f"The chat template refused the messages: {cause}.", "messages"
            ) from error

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of a whole sequence, special tokens included."""
        if len(tokens) > _AT_ONCE:  # The batch call costs more, and releases the GIL.
            return str(self._backend.decode_batch([list(tokens)], skip_special_tokens=False)[0])
        return str(self._backend.decode(list(tokens), skip_special_tokens=False))

    def token_bytes(self, token: int) -> bytes:
        """What a token adds to a text that is already under way."""
        if token not in self._bytes:
            self._bytes[token] = self._spell(token)
        return self._bytes[token]

    def opening_bytes(self, token: int) -> bytes:
        """What a token adds to an empty text. SentencePiece drops its leading space there."""
        data = self.token_bytes(token)
        return data if self.decode([token]).startswith(" ") else data.removeprefix(b" ")

    def vocabulary(self) -> dict[str, int]:
        return dict(self._backend.get_vocab())

    def token_id(self, piece: str) -> int | None:
        found: int | None = self._backend.token_to_id(piece)
        return found

    def special_among(self, pieces: Iterable[str]) -> dict[str, int]:
        ids: dict[str, Any] = {piece: self.token_id(piece) for piece in pieces}
        return {piece: id_ for piece, id_ in ids.items() if id_ in self.special_tokens}

    def token_label(self, token: int) -> str:
        """Its text or, if it holds part of a character, its bytes as OpenAI writes them."""
        data = self.token_bytes(token)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)

    def offsets_in(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """Where each of a text's tokens starts in it."""
        spans = self.encode(text, add_special_tokens).offsets
        # A token starts where the last one ended, or with it if they share a character.
        starts, reached = [], 0
        for start, end in spans:
            starts.append(min(start, reached) if end else reached)
            reached = max(reached, end)
        return starts

    def spell_out(self, tokens: Iterable[int]) -> tuple[str, list[int]]:
        """The text that the tokens' bytes spell, and where each token starts in it."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        pieces = [decoder.decode(self.token_bytes(token)) for token in tokens]
        starts = list(accumulate(map(len, pieces), initial=0))[:-1]
        return "".join(pieces) + decoder.decode(b"", final=True), starts

    def _build_unmarking(
        self, controls: frozenset[int]
    ) -> tuple[tokenizers.Tokenizer, dict[int, int]]:
        """A twin that finds the controls and then deletes marks; and our ids for its added ones."""
        twin = tokenizers.Tokenizer(self._backend.model)  # The vocabulary is shared, not copied.
        steps = [tokenizers.normalizers.Replace(MARK, ""), self._backend.normalizer]
        twin.normalizer = tokenizers.normalizers.Sequence([s for s in steps if s is not None])
        twin.pre_tokenizer = self._backend.pre_tokenizer
        added = self._backend.get_added_tokens_decoder()
        twin.add_tokens(
            [
                tokenizers.AddedToken(
                    token.content,
                    single_word=token.single_word,
                    lstrip=token.lstrip,
                    rstrip=token.rstrip,
                    normalized=token.normalized and id_ not in controls,
                )
                for id_, token in sorted(added.items())
            ]
        )
        own = {text: id_ for id_, text in self.added_tokens.items()}
        theirs = twin.get_added_tokens_decoder()
        return twin, {id_: own[token.content] for id_, token in theirs.items()}

    def _spell(self, token: int) -> bytes:
        piece = self._backend.id_to_token(token)
        if piece is None:  # Embedding tables are often padded past the vocabulary.
            return b""
        if self._byte_level:
            spelled = all(character in _BYTE_OF for character in piece)
            return bytes(_BYTE_OF[character] for character in piece) if spelled else piece.encode()
        if match := _BYTE_TOKEN.fullmatch(piece):
            return bytes.fromhex(match[1])
        # Decoders strip the space that starts a text, so decode the token after another.
        decoder = self._backend.decoder
        return str(decoder.decode(["a", piece])[1:] if decoder else f" {piece}").encode()


def _from_pretrained(checkpoint: Checkpoint, config: PreTrainedConfig) -> Any:
    # AutoTokenizer goes by the model's type, and may replace the steps that a GGUF file names.
    if ARCHITECTURE_KEY in checkpoint.raw_config:
        return TokenizersBackend.from_pretrained(checkpoint.folder)
    return AutoTokenizer.from_pretrained(checkpoint.folder, config=config, trust_remote_code=False)


def _in_parts(message: Message) -> Message:
    """As the templates of vision-language models want it."""
    if not isinstance(text := message.get("content"), str):
        return message
    pieces = [piece for piece in re.split(f"({IMAGE_PLACE})", text) if piece] or [""]
    parts = [{"type": "image"} if p == IMAGE_PLACE else {"type": "text", "text": p} for p in pieces]
    return {**message, "content": parts}

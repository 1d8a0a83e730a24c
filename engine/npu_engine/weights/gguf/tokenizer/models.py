"""The parts of a tokenizer, for each `tokenizer.ggml.model`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gguf import TokenType
from tokenizers import Regex, decoders, normalizers, pre_tokenizers

from npu_engine.weights.gguf.metadata import UnsupportedError
from npu_engine.weights.gguf.tokenizer.splits import SPLITS
from npu_engine.weights.gguf.tokenizer.vocabulary import Vocabulary

_SPACE = "▁"
_LONGEST_PIECE = 512  # SentencePiece's own limit.
_USUAL_ROLES = {"<unk>": "unk", "<s>": "bos", "<bos>": "bos", "</s>": "eos", "<eos>": "eos"}
ADDED = (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)


@dataclass
class TokenizerModel:
    """What differs between the kinds. `model` is called late, since it is slow for some."""

    pieces: list[str]  # The tokens, as the original spelled them.
    model: Callable[[dict[str, int]], dict[str, Any]]  # Takes the id of each piece.
    decoder: Any
    normalizers: list[Any] = field(default_factory=list)
    pre_tokenizers: list[Any] = field(default_factory=list)
    adds_bos: bool = False  # Where the file does not say.
    adds_eos: bool = False
    # The added tokens that take the spaces beside them along.
    takes_space_after: Callable[[str], bool] = lambda _: False
    takes_space_before: str | None = None


def _byte_level(vocabulary: Vocabulary, architecture: str) -> TokenizerModel:
    keys = vocabulary.keys
    if (name := keys.get("pre", str, "default")) == "default":
        raise UnsupportedError(
            "does not say how its tokenizer splits words (tokenizer.ggml.pre), as files from "
            "before May 2024 do not"
        )
    if name not in SPLITS:
        raise keys.unsupported("pre")
    split, merges = SPLITS[name], keys.array("merges", str)
    keys.allow("add_space_prefix", False)
    keys.ignore("scores")
    return TokenizerModel(
        vocabulary.tokens,
        lambda ids: _bpe(ids, _checked(merges, ids), ignore_merges=split.whole_words),
        decoders.ByteLevel(),
        [normalizers.NFC()] if keys.get("normalizer.nfc", bool, split.nfc) else [],
        [
            *(pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in split.patterns),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ],
        adds_bos=split.adds_bos,
        takes_space_before="<mask>" if architecture == "bert" else None,  # As in RoBERTa.
    )


def _sentencepiece(vocabulary: Vocabulary, architecture: str) -> TokenizerModel:
    """BPE over characters, which falls back to bytes. Gemma 4's file has the merges."""
    keys, roles = vocabulary.keys, vocabulary.roles
    pieces = [token.replace(" ", _SPACE) for token in vocabulary.tokens]
    merges = keys.array("merges", str) if keys.get("model", str) == "gemma4" else None
    scores = vocabulary.scores() if merges is None else []
    keys.ignore("pre", "scores", "merges")
    keys.allow("remove_extra_whitespaces", False)
    for id_, piece in enumerate(pieces[:4]):  # A file need not name them.
        if piece in _USUAL_ROLES:
            roles.setdefault(_USUAL_ROLES[piece], id_)
    unknown = pieces[roles["unk"]] if "unk" in roles else None

    def model(ids: dict[str, int]) -> dict[str, Any]:
        ranked = _ranked(vocabulary, ids, scores) if merges is None else _checked(merges, ids)
        return _bpe(ids, ranked, unk_token=unknown, fuse_unk=True, byte_fallback=True)

    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    made = TokenizerModel(pieces, model, None, [normalizers.Replace(" ", _SPACE)], adds_bos=True)
    scheme = keys.get("metaspace.prepend_scheme", str, "first")
    if keys.get("add_space_prefix", bool, True) and scheme != "never":
        steps.append(decoders.Strip(" ", 1, 0))
        if architecture == "phi3":  # Its tokenizer puts a space after every added token.
            made.normalizers.insert(0, normalizers.Prepend(_SPACE))
            made.takes_space_after = lambda token: token not in ("<unk>", "<s>", "<|endoftext|>")
        else:
            made.pre_tokenizers = [pre_tokenizers.Metaspace(_SPACE, scheme, split=False)]
    made.decoder = decoders.Sequence(steps)
    return made


def _wordpiece(vocabulary: Vocabulary, _: str) -> TokenizerModel:
    """The file marks the pieces that start a word, and BERT marks the others."""
    keys, roles = vocabulary.keys, vocabulary.roles
    keys.ignore("pre", "scores")
    pairs = list(zip(vocabulary.tokens, vocabulary.types, strict=True))

    def spelled(token: str, kind: int) -> str:
        if token.startswith(_SPACE) and token != _SPACE:
            return token[1:]
        return token if kind in ADDED else f"##{token}"

    pieces = [spelled(*pair) for pair in pairs]
    for role, token in {"unk": "[UNK]", "bos": "[CLS]", "eos": "[SEP]"}.items():
        if token in pieces:
            roles[role] = pieces.index(token)
    roles |= {ours: roles[its] for ours, its in (("bos", "cls"), ("eos", "sep")) if its in roles}
    if "unk" not in roles:
        raise keys.invalid("unknown_token_id", "is missing")
    # Older files do not say, but only a cased vocabulary has capitals.
    lowercase = keys.get("normalizer.lowercase", bool, "A" not in pieces)
    strip_accents = keys.get("normalizer.strip_accents", bool, lowercase)
    fixed = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return TokenizerModel(
        pieces,
        lambda ids: {"type": "WordPiece", "vocab": ids, "unk_token": pieces[roles["unk"]]} | fixed,
        decoders.WordPiece(),
        [normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)],
        [pre_tokenizers.BertPreTokenizer()],
        adds_bos=True,
        adds_eos=True,
    )


def _unigram(vocabulary: Vocabulary, _: str) -> TokenizerModel:
    """As XLM-RoBERTa's, which drops the spaces between words whatever the file says."""
    keys, scores = vocabulary.keys, vocabulary.scores()
    keys.ignore("pre", "remove_extra_whitespaces")
    if TokenType.UNKNOWN not in vocabulary.types:
        raise keys.invalid("token_type", "marks no token as the unknown one")
    unknown = vocabulary.types.index(TokenType.UNKNOWN)
    scheme = "always" if keys.get("add_space_prefix", bool, False) else "never"
    keys.allow("metaspace.prepend_scheme", scheme)
    made = TokenizerModel(
        vocabulary.tokens,
        lambda ids: {
            "type": "Unigram",
            "unk_id": unknown,
            "vocab": [*zip(ids, scores, strict=False)],
        },
        decoders.Metaspace(_SPACE, scheme),
        pre_tokenizers=[pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(_SPACE, scheme)],
        adds_bos=True,
        adds_eos=True,
        takes_space_before="<mask>",
    )
    if "precompiled_charsmap" in keys:
        table = bytes(byte & 0xFF for byte in keys.array("precompiled_charsmap", int))
        if 4 + int.from_bytes(table[:4], "little") > len(table):  # It starts with its trie's size.
            raise keys.invalid("precompiled_charsmap", "is cut short")
        made.normalizers = [normalizers.Precompiled(table)]
    return made


MODELS = {
    "gpt2": _byte_level,
    "llama": _sentencepiece,
    "gemma4": _sentencepiece,
    "bert": _wordpiece,
    "t5": _unigram,
}


def _bpe(ids: dict[str, int], merges: list[str], **options: Any) -> dict[str, Any]:
    return {"type": "BPE", "vocab": ids, "merges": merges, **options}


def _checked(merges: list[str], ids: dict[str, int]) -> list[str]:
    """Each is two tokens with a space between them."""
    for merge in merges:
        left, _, right = merge.partition(" ")
        if left not in ids or right not in ids or left + right not in ids:
            raise ValueError(f"the merge {merge!r:.100} is not of tokens in its vocabulary")
    return merges


def _ranked(vocabulary: Vocabulary, ids: dict[str, int], scores: list[float]) -> list[str]:
    """SentencePiece has no list of merges: it joins the neighbours whose piece scores highest."""
    normal = [piece for piece, id_ in ids.items() if vocabulary.types[id_] == TokenType.NORMAL]
    if max(map(len, normal), default=0) > _LONGEST_PIECE:
        raise ValueError(f"a token is longer than {_LONGEST_PIECE} characters")
    # Where the converter knew no scores, the ids are in the order of learning.
    if len({scores[ids[piece]] for piece in normal}) > 1:
        # Runs of spaces score alike. SentencePiece then joins the leftmost, which grows longest.
        normal.sort(key=lambda piece: (-scores[ids[piece]], -len(piece)))
    return [
        f"{left} {right}"
        for piece in normal
        for cut in range(len(piece) - 1, 0, -1)
        if (left := piece[:cut]) in ids and (right := piece[cut:]) in ids
    ]

"""How byte-level BPE splits a text into words. A file gives only a name, `tokenizer.ggml.pre`."""

from dataclasses import dataclass, replace

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _words(number: str, letters: str = r"\p{L}") -> str:
    return rf"{_SUFFIX}|{_LEAD}[{letters}]+|{number}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(number: str, suffix: str = "") -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


@dataclass(frozen=True)
class Split:
    patterns: tuple[str, ...]  # Each splits further what those before it made.
    whole_words: bool = False  # Whether a word that is a token is taken without merging.
    # For files that are older than the keys that say so.
    nfc: bool = False
    adds_bos: bool = False


_GPT2 = Split((_GPT2_WORDS,))
_GPT4 = Split((_words(_THREE_DIGITS),))
_QWEN2 = Split((_words(_DIGIT),), nfc=True)
_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"

_NAMES = {
    "gpt-2 phi-2 roberta-bpe granite-docling": _GPT2,
    "mpt olmo": replace(_GPT2, nfc=True),
    "smollm starcoder refact": Split((_DIGIT, _GPT2_WORDS)),
    "command-r": Split((_DIGIT, _GPT2_WORDS), nfc=True),
    "dbrx": _GPT4,
    "smaug-bpe": replace(_GPT4, whole_words=True),
    "llama-bpe llama3 llama-v3 lfm2": replace(_GPT4, whole_words=True, adds_bos=True),
    "qwen2 deepseek-r1-qwen": _QWEN2,
    "qwen35": Split((_words(_DIGIT, r"\p{L}\p{M}"),), nfc=True),
    "tekken pixtral": Split((_cased_words(_DIGIT),), whole_words=True, adds_bos=True),
    "gpt-4o": Split((_cased_words(_THREE_DIGITS, f"{_SUFFIX}?"),), whole_words=True),
    "deepseek-coder": Split((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, _DIGIT)),
}
SPLITS = {name: split for names, split in _NAMES.items() for name in names.split()}

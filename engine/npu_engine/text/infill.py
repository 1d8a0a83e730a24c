"""Fill in the middle: the prompt from which a code model writes what lies between two texts."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu_engine.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class _Form:
    before_prefix: str
    before_suffix: str
    before_middle: str = ""  # Without one, the suffix comes first.

    @property
    def markers(self) -> list[str]:
        texts = (self.before_prefix, self.before_suffix, self.before_middle)
        return [each.strip() for each in texts if each]


_FORMS = (
    _Form("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, Granite 4, CodeGemma.
    _Form("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite 3.
    _Form("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder.
    _Form(*(f"<\uff5cfim▁{each}\uff5c>" for each in ("begin", "hole", "end"))),  # DeepSeek.
    _Form("▁<PRE> ", "▁<SUF>", "▁<MID>"),  # Code Llama.
    _Form("[PREFIX]", "[SUFFIX]"),  # Codestral.
)
_FILE_SEPARATORS = ("<|file_sep|>", "<file_sep>", "<|file_separator|>")
# A middle ends as a document did in training, which is not always how a chat's turn does.
_ENDS = ("<|endoftext|>", "<|end_of_text|>", "<|fim_pad|>", "<fim_pad>", "▁<EOT>")


class Infill:
    def __init__(self, tokenizer: Tokenizer, form: _Form) -> None:
        self._form = form
        self._separator = next(
            (s for s in _FILE_SEPARATORS if tokenizer.token_id(s) is not None), ""
        )
        ends = map(tokenizer.token_id, [*_ENDS, *_FILE_SEPARATORS, *form.markers])
        self.end_tokens = [token for token in ends if token is not None]

    def render(self, prefix: str, suffix: str, files: Sequence[tuple[str, str]]) -> str:
        """`files` are the names and texts of others, which come first as context."""
        form, separator = self._form, self._separator
        context = "".join(f"{separator}{name}\n{text}\n" for name, text in files)
        context += f"{separator}\n" if files else ""
        prefix, suffix = form.before_prefix + prefix, form.before_suffix + suffix
        return context + (
            prefix + suffix + form.before_middle if form.before_middle else suffix + prefix
        )


def find_infill(tokenizer: Tokenizer) -> Infill | None:
    known = set(tokenizer.added_tokens.values())
    return next((Infill(tokenizer, form) for form in _FORMS if known >= {*form.markers}), None)

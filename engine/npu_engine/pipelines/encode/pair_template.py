"""Writes a query and a document as a reranker's chat template does, by roles of those names."""

from collections.abc import Mapping
from typing import Any

from npu_engine.errors import InvalidRequestError, LoadError
from npu_engine.text.chat.control_tokens import ControlTokens
from npu_engine.text.tokenizer import Tokenizer

_PROBES = ("probe_query", "probe_document")


class PairTemplate:
    def __init__(
        self,
        tokenizer: Tokenizer,
        instruction: str,
        options: Mapping[str, Any],
        allow_control_tokens: bool,
    ) -> None:
        self._tokenizer, self._options = tokenizer, options
        self._system = [{"role": "system", "content": instruction}] if instruction else []
        self._controls = ControlTokens(tokenizer, allow_control_tokens)
        try:
            text = self._render(*_PROBES)
        except InvalidRequestError:
            text = ""
        if not all(probe in text for probe in _PROBES):
            raise LoadError(
                "The reranker's chat template does not show messages with the roles query and "
                "document; give it a chat_template.jinja that does."
            )

    def encode(self, query: str, document: str) -> list[int]:
        return self._controls.encode(self._render(query, document))

    def _render(self, query: str, document: str) -> str:
        pair = [
            {"role": role, "content": self._controls.escape(text)}
            for role, text in (("query", query), ("document", document))
        ]
        return self._tokenizer.render_chat([*self._system, *pair], **self._options)

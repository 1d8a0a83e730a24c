"""A served encoder as callers see it: it checks what they ask, and makes jobs of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from tokenizers import Encoding

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Array
from npu_engine.errors import InvalidRequestError
from npu_engine.models.encoder import Encoder
from npu_engine.models.families.bert import MASKED, SEQUENCE, TOKEN
from npu_engine.pipelines.encode.inputs import InputTokenizer, Truncate
from npu_engine.pipelines.encode.labels import (
    Candidate,
    Classification,
    LabelSet,
    MaskFill,
    TokenLabel,
    best_of,
    sigmoid,
)
from npu_engine.pipelines.encode.pair_template import PairTemplate
from npu_engine.pipelines.encode.pooling import PoolingConfig
from npu_engine.pipelines.encode.runner import TextItem
from npu_engine.pipelines.served import Ability, TokenModel
from npu_engine.runtime.batching import BatchJob
from npu_engine.runtime.job import ResultJob
from npu_engine.text.tokenizer import Tokenizer

MAX_STATE_VALUES = 1 << 24
MAX_CANDIDATES = 100
MAX_MASKS = 4096
_VALUES_PER_LABEL = 12  # A token's label, with its text and place, takes the memory of so many.

Result = TypeVar("Result")
Texts = Sequence[str] | Sequence[Sequence[int]]

_SCORE_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Sigmoid": sigmoid,
    "Identity": np.copy,
    "Tanh": np.tanh,
}


class EncoderJob(BatchJob[Any], ResultJob[list[Result]]):
    """Made by an `EncoderModel` or a `MediaEncoder`."""

    def __init__(
        self,
        model: str,
        items: list[Any],
        finish: Callable[[int, Any], Result],
        result_values: int = 0,
    ) -> None:
        super().__init__(model, items, result_values)
        self._finish = finish

    def result(self) -> list[Result]:
        """Once it has ended: one for each input, in their order."""
        return [self._finish(index, item) for index, item in enumerate(self.items)]

    results = result


@dataclass(frozen=True)
class TokenStates:
    last: Array  # [tokens, width]
    hidden_states: Array | None  # [layers + 1, tokens, width]
    attentions: Array | None  # [layers, heads, tokens, tokens]


def encoder_abilities(labels: LabelSet | None, pooling: PoolingConfig) -> list[Ability]:
    abilities: list[Ability] = ["pool"]
    abilities += ["embed"] if pooling.poolings and (not labels or labels.head == MASKED) else []
    abilities += ["classify"] if labels else []
    abilities += ["rerank"] if labels and labels.head == SEQUENCE and len(labels.names) == 1 else []
    return abilities


class EncoderModel(TokenModel):
    def __init__(
        self,
        config: ModelConfig,
        encoder: Encoder,
        tokenizer: Tokenizer,
        pooling: PoolingConfig,
        labels: LabelSet | None,
    ) -> None:
        self._spec = spec = encoder.spec
        super().__init__(config.served_name, spec.context, encoder_abilities(labels, pooling))
        self.tokenizer, self.vocab_size = tokenizer, spec.tokens.vocab_size
        self.dimensions = (
            pooling.dense[-1].columns if pooling.dense else spec.width * len(pooling.poolings)
        )
        self._pooling, self._labels, self._truncates = pooling, labels, config.auto_truncate
        self.prompt_names = list(pooling.prompts)
        self._template = None
        if (options := pooling.template_options) is not None:
            allowed = config.allow_control_tokens
            self._template = PairTemplate(tokenizer, pooling.prompt(), options, allowed)
        self._states, self._weights = encoder.body.states, encoder.body.weights

    def embed(
        self,
        inputs: Texts,
        *,
        dimensions: int | None = None,
        prompt_name: str | None = None,
        truncate: Truncate = None,
        normalize: bool | None = None,
    ) -> EncoderJob[Array]:
        """A vector for each text, or list of token ids. By default the model says its length."""
        self._require("embed")
        pooling = self._pooling
        if dimensions is not None and not 1 <= dimensions <= self.dimensions:
            message = f"dimensions must be from 1 to {self.dimensions}, not {dimensions}."
            raise InvalidRequestError(message, "dimensions")
        if prompt_name is not None and prompt_name not in pooling.prompts:
            message = f"{self.name} has these prompts only: {', '.join(pooling.prompts) or 'none'}."
            raise InvalidRequestError(message, "prompt_name")
        normalizes = pooling.normalizes if normalize is None else normalize
        prompt = pooling.prompt(prompt_name)
        framed_prompt = self.tokenizer.encode(prompt).ids if prompt else []
        closes = bool(framed_prompt) and framed_prompt[-1] in self.tokenizer.named_tokens

        def pick(states: Array) -> Array:
            return pooling.pool(states, len(framed_prompt) - closes)[None]

        def finish(_: int, item: TextItem) -> Array:
            # The model's own normalizing comes before its own cut, and a caller's after.
            vector: Array = item.result[
                0, : dimensions or (pooling.kept_dimensions if normalize else None)
            ]
            length = np.sqrt(np.square(vector).sum()) if normalizes else np.float32(1)
            return vector[: dimensions or pooling.kept_dimensions] / max(length, np.float32(1e-12))

        reduce = np.copy if pooling.dense else None
        rows = self._rows(inputs, truncate, prompt)
        items = [TextItem(len(tokens), tokens, types, pick, reduce) for tokens, types in rows]
        return EncoderJob(self.name, items, finish, len(items) * self.dimensions)

    def rerank(
        self,
        query: str,
        documents: Sequence[str],
        *,
        truncate: Truncate = None,
        max_tokens_per_doc: int | None = None,
        raw_scores: bool | None = None,
    ) -> EncoderJob[float]:
        """A score for each document. Only documents are ever cut.

        `raw_scores` gives logits if true, and their sigmoid if false. By default, the model's own
        activation is applied.
        """
        self._require("rerank")
        if max_tokens_per_doc is not None and max_tokens_per_doc < 1:
            message = f"max_tokens_per_doc must be at least 1, not {max_tokens_per_doc}."
            raise InvalidRequestError(message, "max_tokens_per_doc")
        activations = {None: self._pooling.score_activation, True: "Identity", False: "Sigmoid"}
        activate = _SCORE_ACTIVATIONS[activations[raw_scores]]
        pairs = self._pairs(query, documents, truncate, max_tokens_per_doc)
        pool = cast(LabelSet, self._labels).pool
        items = [
            TextItem(len(tokens), tokens, types, partial(pool, tokens), activate)
            for tokens, types in pairs
        ]
        return EncoderJob(self.name, items, lambda _, item: float(item.result[0, 0]))

    def classify(
        self, inputs: Sequence[str], *, top_k: int | None = None, truncate: Truncate = None
    ) -> EncoderJob[Classification]:
        """Labels for each text or for its tokens, or the `top_k` best tokens for its masks."""
        self._require("classify")
        labels = cast(LabelSet, self._labels)
        if top_k is not None and not (labels.head == MASKED and 1 <= top_k <= MAX_CANDIDATES):
            message = f"top_k is for masked tokens only, and must be from 1 to {MAX_CANDIDATES}."
            raise InvalidRequestError(message, "top_k")
        count = min(top_k or 5, self.vocab_size) if labels.head == MASKED else 1
        reduce = (
            labels.scores if labels.head == SEQUENCE else lambda x: best_of(labels.scores(x), count)
        )
        reader = self._reader(truncate, "input")
        reader.check_count(inputs)
        items, spans = [], []
        for encoding in reader.encode(inputs):
            places, offsets = self._labelled_places(labels, encoding), encoding.offsets
            spans.append([offsets[place] for place in places])
            take = partial(np.take, indices=np.array(places, int), axis=0)
            tokens, types = self._arrays(encoding)
            pick = partial(labels.pool, tokens) if labels.head == SEQUENCE else take
            items.append(TextItem(len(tokens), tokens, types, pick, reduce))
        if labels.head == MASKED and (masks := sum(map(len, spans))) > MAX_MASKS:
            raise InvalidRequestError(
                f"input has {masks} masks; the limit is {MAX_MASKS}.", "input"
            )

        def finish(index: int, item: TextItem) -> Classification:
            rows = zip(spans[index], item.result.tolist(), strict=True)
            if labels.head == SEQUENCE:
                return Classification(labels.names[item.result.argmax()], item.result[0].tolist())
            if labels.head == MASKED:
                return Classification(
                    masks=[MaskFill(*at, self._fills(*best)) for at, best in rows]
                )
            text = inputs[index]
            return Classification(
                tokens=[
                    TokenLabel(text[start:end], start, end, labels.names[int(label)], score)
                    for (start, end), ((label,), (score,)) in rows
                ]
            )

        values = len(labels.names) if labels.head == SEQUENCE else _VALUES_PER_LABEL * count
        return EncoderJob(self.name, items, finish, values * sum(map(len, spans)))

    def pool(
        self,
        inputs: Texts,
        *,
        hidden_states: bool = False,
        attentions: bool = False,
        truncate: Truncate = None,
    ) -> EncoderJob[TokenStates]:
        """A vector for each token, and if asked, all layers' states and attention weights."""
        states = self._compiled_in(self._states, "output_hidden_states") if hidden_states else []
        weights = self._compiled_in(self._weights, "output_attentions") if attentions else []
        spec, blank = self._spec, dict.fromkeys(states + weights, np.zeros(0))
        heads, rows = spec.layers[0].mixer.heads, self._rows(inputs, truncate)
        items = [
            TextItem(len(tokens), tokens, types, np.copy, None, blank) for tokens, types in rows
        ]
        per_token = spec.width * (1 + len(states)) + len(weights) * heads * spec.context
        if (values := per_token * sum(item.length for item in items)) > MAX_STATE_VALUES:
            message = f"That takes {values:,} values, and the limit is {MAX_STATE_VALUES:,}."
            raise InvalidRequestError(message, "input")

        def finish(_: int, item: TextItem) -> TokenStates:
            layers = [item.extras[name] for name in states]
            maps = [item.extras[name].reshape(item.length, heads, -1) for name in weights]
            return TokenStates(
                item.result,
                np.stack([*layers, item.result]) if layers else None,
                np.stack(maps)[..., : item.length].swapaxes(1, 2) if maps else None,
            )

        return EncoderJob(self.name, items, finish, values)

    def _require(self, ability: Ability) -> None:
        if ability not in self.abilities:
            raise InvalidRequestError(f"{self.name} cannot {ability}.", "model")

    def _compiled_in(self, names: list[str], option: str) -> list[str]:
        if not names:
            flag = "--" + option.replace("_", "-")
            raise InvalidRequestError(f"{self.name} was compiled without {flag}.", option)
        return names

    def _reader(self, truncate: Truncate, param: str) -> InputTokenizer:
        return InputTokenizer(self.tokenizer, self.max_model_len, truncate, param, self._truncates)

    def _rows(
        self, inputs: Texts, truncate: Truncate, prompt: str = ""
    ) -> list[tuple[Array, Array]]:
        reader = self._reader(truncate, "input")
        reader.check_count(inputs)
        if isinstance(inputs[0], str):
            case = str.lower if self._pooling.lower_case else str
            texts = [case(prompt + text) for text in cast(Sequence[str], inputs)]
            return list(map(self._arrays, reader.encode(texts)))
        lists = enumerate(cast(Sequence[Sequence[int]], inputs))
        rows = [
            np.array(self.check_ids(reader.fit_ids(*each), "input"), np.int32) for each in lists
        ]
        return [(tokens, np.zeros_like(tokens)) for tokens in rows]

    def _pairs(
        self, query: str, documents: Sequence[str], truncate: Truncate, max_tokens: int | None
    ) -> list[tuple[Array, Array]]:
        reader = self._reader(truncate, "documents")
        reader.check_count(documents)
        prompt = "" if self._template else self._pooling.prompt()
        (asked,) = self._reader(False, "query").encode_bare([prompt + query])
        if not self._template:
            return list(map(self._arrays, reader.encode(documents, asked, max_tokens)))
        prompts = reader.encode_within(documents, partial(self._template.encode, query), max_tokens)
        rows = [np.array(self.check_ids(ids, "documents"), np.int32) for ids in prompts]
        return [(tokens, np.zeros_like(tokens)) for tokens in rows]

    def _arrays(self, encoding: Encoding) -> tuple[Array, Array]:
        """Tokens and their segment types. RoBERTa has one type, whatever its tokenizer says."""
        types = np.array(encoding.type_ids, np.int32).clip(
            max=max(self._spec.tokens.segment_types - 1, 0)
        )
        tokens = np.array(encoding.ids, np.int32)
        self.check_ids([tokens.max()], "input")  # A tokenizer may know more than its model does.
        return tokens, types

    def _labelled_places(self, labels: LabelSet, encoding: Encoding) -> list[int]:
        if labels.head == TOKEN:
            return [i for i, is_frame in enumerate(encoding.special_tokens_mask) if not is_frame]
        if labels.head == SEQUENCE:
            return [0]
        mask = self.tokenizer.mask_token
        if mask is None or mask not in encoding.ids:
            name = "a mask token" if mask is None else self.tokenizer.token_label(mask)
            raise InvalidRequestError(
                f"{self.name} fills masks, and an input lacks {name}.", "input"
            )
        return [place for place, token in enumerate(encoding.ids) if token == mask]

    def _fills(self, ids: list[float], scores: list[float]) -> list[Candidate]:
        return [
            Candidate(int(token), self.tokenizer.decode([int(token)]).strip(), score)
            for token, score in zip(ids, scores, strict=True)
        ]

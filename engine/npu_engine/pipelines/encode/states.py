"""Served decoders that give a vector for each token, where a tower or an encoder comes first."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any, Generic, cast

import numpy as np
from PIL.Image import Image

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Array
from npu_engine.errors import ContextLengthError, InvalidRequestError
from npu_engine.models.spec import DecoderSpec
from npu_engine.models.towers.vision import Tile
from npu_engine.pipelines.decoding.image_prompts import ImagePrompts, tile_bytes
from npu_engine.pipelines.decoding.policy import Decision, Finish, Policy, Sample
from npu_engine.pipelines.decoding.sequence import DecodeJob, DecodeSequence, EncoderInput
from npu_engine.pipelines.encode.inputs import InputTokenizer, Truncate
from npu_engine.pipelines.encode.model import MAX_STATE_VALUES, Result, TokenStates
from npu_engine.pipelines.served import TokenModel
from npu_engine.runtime.job import ResultJob, non_finite_error
from npu_engine.text.tokenizer import Tokenizer

VECTORS = "vectors"
_BYTES_PER_VALUE = 48  # As a float, and twice as text while a reply is joined.
_QUERY_PADDING = 10  # ColPali was trained with so many more tokens to think in.

Given = str | Sequence[int] | Image


class _Collecting(Policy):
    wanted_outputs = (VECTORS,)

    def __init__(self) -> None:
        self.rows: list[Array] = []

    def first_sampled(self, num_tokens: int) -> int:
        return len(self.rows)

    def score(self, sample: Sample) -> None:
        if not np.isfinite(row := sample.outputs[VECTORS]).all():
            raise non_finite_error()
        self.rows.append(row)

    def decide(self, sample: Sample) -> Decision:
        self.score(sample)
        return Finish()


Collector = DecodeSequence[_Collecting]


class StatesJob(DecodeJob, ResultJob[list[Result]], Generic[Result]):
    def __init__(
        self,
        model: str,
        sequences: list[Collector],
        width: int,
        finish: Callable[[list[Array]], list[Result]],
    ) -> None:
        self.model, self.sequences, self._finish = model, sequences, finish
        self.prompt_tokens = sum(each.num_prompt_tokens for each in sequences)
        if (values := width * sum(len(each.tokens) for each in sequences)) > MAX_STATE_VALUES:
            message = f"That takes {values:,} values, and the limit is {MAX_STATE_VALUES:,}."
            raise InvalidRequestError(message, "input")
        self.nbytes = _BYTES_PER_VALUE * values + sum(tile_bytes(s.images.tiles) for s in sequences)

    def result(self) -> list[Result]:
        return self._finish([np.stack(each.policy.rows) for each in self.sequences])

    results = result


class StatesModel(TokenModel):
    """It serves `pool` as an `EncoderModel` does."""

    def __init__(
        self, config: ModelConfig, tokenizer: Tokenizer, spec: DecoderSpec, context: int
    ) -> None:
        super().__init__(config.served_name, context, ["pool"])
        self.tokenizer, self.vocab_size = tokenizer, spec.tokens.vocab_size
        self._width, self._truncates = spec.width, config.auto_truncate

    def _tokens(self, inputs: Sequence[Given], truncate: Truncate) -> list[list[int]]:
        """An image has none yet."""
        reader = InputTokenizer(
            self.tokenizer, self.max_model_len, truncate, "input", self._truncates
        )
        reader.check_count(inputs)
        texts = reader.encode([each for each in inputs if isinstance(each, str)])

        def ids_of(index: int, given: Given) -> Sequence[int]:
            if isinstance(given, Image):
                return []
            return next(texts).ids if isinstance(given, str) else reader.fit_ids(index, given)

        return [self.check_ids(ids_of(*each), "input") for each in enumerate(inputs)]

    def _states(self, sequences: list[Collector]) -> StatesJob[TokenStates]:
        def finish(states: list[Array]) -> list[TokenStates]:
            return [TokenStates(self._finished(each), None, None) for each in states]

        return StatesJob(self.name, sequences, self._width, finish)

    def _finished(self, states: Array) -> Array:
        return states


class Seq2SeqStatesModel(StatesModel):
    def __init__(
        self, config: ModelConfig, tokenizer: Tokenizer, spec: DecoderSpec, context: int, start: int
    ) -> None:
        super().__init__(config, tokenizer, spec, context)
        self._start = self.check_ids([start], "decoder_start_token_id")

    def pool(
        self,
        inputs: Sequence[str] | Sequence[Sequence[int]],
        *,
        truncate: Truncate = None,
        decoder_input_ids: Sequence[Sequence[int]] | None = None,
    ) -> StatesJob[TokenStates]:
        """The decoder's states. By default it reads each input a token late, as BART's does."""
        encoded, param = self._tokens(inputs, truncate), "decoder_input_ids"
        decoded = decoder_input_ids or [self._start + each[:-1] for each in encoded]
        if len(decoded) != len(encoded) or not all(
            0 < len(d) <= self.max_model_len for d in decoded
        ):
            message = f"{param} needs a list of 1 to {self.max_model_len} ids for each input."
            raise InvalidRequestError(message, param)

        def sequence(tokens: list[int], own: Sequence[int]) -> Collector:
            given = {"tokens": np.array(tokens, np.int32)}
            read = EncoderInput(secrets.token_hex(), len(tokens), given)
            return DecodeSequence(self.check_ids(own, param), _Collecting(), encoder_input=read)

        return self._states(list(map(sequence, encoded, decoded)))


class ImageStatesModel(StatesModel):
    _usual_image_prompt = ""

    def __init__(
        self,
        config: ModelConfig,
        tokenizer: Tokenizer,
        spec: DecoderSpec,
        context: int,
        images: ImagePrompts,
    ) -> None:
        super().__init__(config, tokenizer, spec, context)
        self._images = images

    def pool(
        self, inputs: Sequence[Given], *, truncate: Truncate = None, image_prompt: str | None = None
    ) -> StatesJob[TokenStates]:
        """Of texts, token ids and images. `image_prompt` is a text that follows each image."""
        return self._states(self._sequences(inputs, truncate, image_prompt, "input"))

    def _sequences(
        self, inputs: Sequence[Given], truncate: Truncate, image_prompt: str | None, param: str
    ) -> list[Collector]:
        after = self._usual_image_prompt if image_prompt is None else image_prompt
        return [
            self._image(each, after, param)
            if isinstance(each, Image)
            else self._sequence(ids, [], param)
            for each, ids in zip(inputs, self._tokens(inputs, truncate), strict=True)
        ]

    def _image(self, image: Image, after: str, param: str) -> Collector:
        marks, tiles = self._images.prepare(image, False, param)
        text = self._images.vision.lone_image.format(image=marks, text=after, bos=self._role("bos"))
        return self._sequence(self.encode(text, add_special_tokens=False), tiles, param)

    def _sequence(self, tokens: list[int], tiles: list[Tile], param: str) -> Collector:
        placed = self._images.place(self.check_ids(tokens, param), tiles, param)
        sequence = DecodeSequence(tokens, _Collecting())
        self._images.attach(sequence, placed, self._images.ranges(len(tokens), placed, param))
        if (length := len(tokens) + sum(sequence.padding.values())) > self.max_model_len:
            raise ContextLengthError(self.max_model_len, f"{param} takes {length} tokens", param)
        return sequence

    def _role(self, name: str) -> str:
        return self.tokenizer.token_for(name) or ""


class PageRetriever(ImageStatesModel):
    """ColPali. A text is a query, an image is a page, and their vectors have unit length."""

    _usual_image_prompt = "Describe the image."

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.abilities |= {"rerank"}
        self._width = self._images.vision.config.embedding_dim

    def rerank(self, query: str, pages: Sequence[Image]) -> StatesJob[float]:
        """Each of the query's tokens adds its best match on the page to the page's score."""

        def finish(states: list[Array]) -> list[float]:
            asked, *found = map(self._finished, states)
            return [float((asked @ page.T).max(axis=1).sum()) for page in found]

        if not pages:
            raise InvalidRequestError("documents is empty.", "documents")
        sequences = self._sequences([query], False, None, "query")
        sequences += self._sequences(pages, False, None, "documents")
        return StatesJob(self.name, sequences, self._width, finish)

    def _tokens(self, inputs: Sequence[Given], truncate: Truncate) -> list[list[int]]:
        def query(text: str) -> list[int]:
            framed = f"{self._role('bos')}Question: {text}{self._role('pad') * _QUERY_PADDING}\n"
            return self.encode(framed, add_special_tokens=False)

        if truncate:
            raise InvalidRequestError(f"{self.name} cannot cut a query.", "truncate")
        return super()._tokens([query(x) if isinstance(x, str) else x for x in inputs], False)

    def _finished(self, states: Array) -> Array:
        return cast(Array, states / np.linalg.norm(states, axis=1, keepdims=True).clip(1e-12))

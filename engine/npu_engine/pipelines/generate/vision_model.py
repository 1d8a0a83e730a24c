"""A served decoder whose chats may hold images."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL.Image import Image

from npu_engine.errors import ContextLengthError, InvalidRequestError, summarize
from npu_engine.models.towers.vision import PlacedTile, Tile, Vision
from npu_engine.pipelines.decoding.images import PromptImages
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.generate.model import TextModel
from npu_engine.pipelines.generate.request import Request
from npu_engine.text.chat.conversation import Conversation
from npu_engine.text.chat.parts import ImagePart


class VisionModel(TextModel):
    def __init__(
        self, *text: Any, vision: Vision, processor: Any, chunk_size: int, dtype: torch.dtype
    ) -> None:
        """`dtype` is what the tower's first layer would round pixels to."""
        super().__init__(*text)
        self.abilities |= {"see"}
        self._vision, self._processor = vision, processor
        self._chunk_size, self._dtype = chunk_size, dtype

    def request(
        self, prompt: Sequence[int] | Conversation, params: SamplingParams, choice: int = 0
    ) -> Request:
        request = super().request(prompt, params, choice)
        if not isinstance(prompt, Conversation):
            return request
        # With the salt, or one user's timing would tell which images another had sent.
        tiles = [replace(t, key=f"{t.key}{params.cache_salt!a}") for t in prompt.tiles]
        if not choice:  # The other choices share them.
            request.nbytes += sum(x.nbytes for each in tiles for x in each.tile.inputs.values())
        (sequence,) = request.sequences
        sequence.images = PromptImages(tiles)
        sequence.cache_keys_from = {each.span.start: each.key for each in tiles}
        if self._vision.bidirectional == "image":
            sequence.bidirectional_ranges = [each.span for each in tiles]
        elif self._vision.bidirectional == "prompt":
            if len(prompt.tokens) > self._chunk_size:
                detail = (
                    f"the prompt has {len(prompt.tokens)}, and this model reads it in one chunk; "
                    "the server needs a larger --prefill-chunk-size"
                )
                raise ContextLengthError(self._chunk_size, detail, "messages")
            sequence.bidirectional_ranges = [range(len(prompt.tokens))]
            sequence.cache_keys_from = {0: f"{prompt.tokens}{sequence.cache_keys_from}"}
        return request

    def _tokenize_chat(self, chat: Conversation, images: Sequence[ImagePart]) -> None:
        written = chat.marked_text
        first, *others = written.split(self._vision.marker) if images else [written]
        if len(others) != len(images):
            raise InvalidRequestError(
                f"The chat has {len(images)} images, but its template wrote {len(others)}. Put "
                f"them in user messages, and leave {self._vision.marker} out of the text.",
                "messages",
            )
        texts, tiles = [first], list[Tile]()
        for part, after in zip(images, others, strict=True):
            text, more = self._prepare(part.image, part.low_detail)
            texts += [text, after]
            tiles += more
            if (count := sum(tile.tokens for tile in tiles)) > self.max_model_len:
                detail = f"the images alone take at least {count}"
                raise ContextLengthError(self.max_model_len, detail, "messages")
        chat.tokens = self._encode_rendered("".join(texts))
        chat.tiles = self._place(chat.tokens, tiles)

    def _prepare(self, image: Image, low_detail: bool) -> tuple[str, list[Tile]]:
        try:
            text, tiles = self._vision.prepare(self._processor, image.convert("RGB"), low_detail)
        except ValueError as error:
            message = f"An image cannot be used: {summarize(error)}."
            raise InvalidRequestError(message, "messages") from error
        return text, [self._compact(tile) for tile in tiles]

    def _compact(self, tile: Tile) -> Tile:
        """It may wait in the queue for long."""
        pixels = {
            n: x.to(self._dtype) for n, x in tile.inputs.items() if n in ("pixels", "patches")
        }
        return replace(tile, inputs={**tile.inputs, **pixels})

    def _place(self, tokens: list[int], tiles: list[Tile]) -> list[PlacedTile]:
        image_token = self._vision.config.image_token_id
        places = [at for at, token in enumerate(tokens) if token == image_token]
        if tiles and len(places) != sum(tile.tokens for tile in tiles):
            label = self.tokenizer.token_label(image_token)
            raise InvalidRequestError(f"A chat with images cannot also say {label}.", "messages")
        placed, taken = [], 0
        for tile in tiles:
            digest = hashlib.sha256(repr(tile.grid).encode())
            for values in tile.inputs.values():
                digest.update(values.contiguous().view(torch.uint8).numpy().data)
            span = range(places[taken], places[taken] + tile.tokens)
            placed.append(PlacedTile(span, digest.hexdigest(), tile))
            taken += tile.tokens
        return placed

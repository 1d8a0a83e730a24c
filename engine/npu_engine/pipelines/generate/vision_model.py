"""A served decoder whose chats may hold images."""

from collections.abc import Sequence
from typing import Any

from npu_engine.errors import ContextLengthError, InvalidRequestError
from npu_engine.models.towers.vision import Tile
from npu_engine.pipelines.decoding.image_prompts import ImagePrompts, tile_bytes
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.generate.model import Prompt, TextModel
from npu_engine.pipelines.generate.request import Request
from npu_engine.text.chat.conversation import Conversation
from npu_engine.text.chat.parts import ImagePart


class VisionModel(TextModel):
    def __init__(self, *text: Any, images: ImagePrompts) -> None:
        super().__init__(*text)
        self.abilities |= {"see"}
        self._images, self._vision = images, images.vision

    def request(self, prompt: Prompt, params: SamplingParams, choice: int = 0) -> Request:
        if not isinstance(prompt, Conversation) or not prompt.tokens:
            return super().request(prompt, params, choice)
        ranges = self._images.ranges(len(prompt.tokens), prompt.tiles, "messages")
        padding = sum(self._images.padding(ranges).values())
        request = self._request(prompt.tokens, params, choice, chat=prompt, padding=padding)
        self._images.attach(request.sequences[0], prompt.tiles, ranges, params.cache_salt)
        request.nbytes += 0 if choice else tile_bytes(prompt.tiles)  # The choices share them.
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
            text, more = self._images.prepare(part.image, part.low_detail, "messages")
            texts += [text, after]
            tiles += more
            if (count := sum(tile.tokens for tile in tiles)) > self.max_model_len:
                detail = f"the images alone take at least {count}"
                raise ContextLengthError(self.max_model_len, detail, "messages")
        chat.tokens = self._encode_rendered("".join(texts))
        chat.tiles = self._images.place(chat.tokens, tiles, "messages")

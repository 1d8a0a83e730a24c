"""Takes the images out of a chat and marks their places, so that the rest is handled as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL.Image import Image

from npu_engine.errors import InvalidRequestError
from npu_engine.text.tokenizer import IMAGE_PLACE, Message


@dataclass(frozen=True)
class ImagePart:
    image: Image
    low_detail: bool


def without_images(messages: Sequence[Message]) -> tuple[list[Message], list[ImagePart]]:
    """An image is the part `{"type": "image", "image": ..., "detail": "low" or other}`."""
    images: list[ImagePart] = []

    def as_text(part: dict[str, Any]) -> str:
        if part.get("type") == "text":
            return str(part["text"])
        if not isinstance(part.get("image"), Image):
            raise InvalidRequestError("A part must hold text, or a Pillow image.", "messages")
        images.append(ImagePart(part["image"], part.get("detail") == "low"))
        return IMAGE_PLACE

    def flattened(message: Message) -> Message:
        parts = message.get("content")
        if not isinstance(parts, list) or all(part.get("type") != "image" for part in parts):
            return message
        return {**message, "content": "".join(map(as_text, parts))}

    return list(map(flattened, messages)), images

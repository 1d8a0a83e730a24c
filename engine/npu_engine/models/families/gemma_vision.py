"""Gemma 3, whose image tokens attend both ways, and PaliGemma, whose whole prompt does."""

from dataclasses import replace
from typing import Any, ClassVar

from PIL.Image import Image

from npu_engine.models.families import gemma
from npu_engine.models.family import with_vision
from npu_engine.models.spec import DecoderSpec
from npu_engine.models.towers.vision import Tile, Vision


class Gemma3Vision(Vision):
    bidirectional = "image"
    text_requires: ClassVar = {"final_logit_softcapping": False}
    marker = "<start_of_image>"
    lone_image = "{bos}{image}{text}"

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.tile_tokens = config.mm_tokens_per_image

    def prepare(self, processor: Any, image: Image, low_detail: bool) -> tuple[str, list[Tile]]:
        pixels = processor(image, return_tensors="pt", do_pan_and_scan=False)["pixel_values"]
        run = "<image_soft_token>" * self.tile_tokens
        return f"\n\n{self.marker}{run}<end_of_image>\n\n", self._squares(pixels)


class PaliGemmaVision(Vision):
    bidirectional = "prompt"
    marker = "<image>"
    lone_image = "{image}{bos}{text}\n"
    template = (
        "{% if messages | length != 1 %}"
        "{{ raise_exception('PaliGemma takes one message, with its images and a task') }}"
        "{% endif %}"
        "{% for part in messages[0].content if part.type == 'image' %}<image>{% endfor %}"
        "{{ bos_token }}"
        "{% for part in messages[0].content if part.type == 'text' %}{{ part.text }}{% endfor %}"
        "{{ '\\n' }}"
    )

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.tile_tokens = (config.vision_config.image_size // config.vision_config.patch_size) ** 2

    def prepare(self, processor: Any, image: Image, low_detail: bool) -> tuple[str, list[Tile]]:
        pixels = processor(image, return_tensors="pt")["pixel_values"]
        return self.marker * self.tile_tokens, self._squares(pixels)


def _describe_gemma(config: Any, context: int) -> DecoderSpec:
    """Behind this tower, transformers caps even the first Gemma's logits if the config says so."""
    softcap = float(getattr(config, "final_logit_softcapping", None) or 0)
    return gemma.describe_gemma(config, context, logit_softcap=softcap)


_GEMMA = replace(gemma.GEMMA, describe=_describe_gemma)
GEMMA3 = with_vision({"gemma3_text": gemma.GEMMA3}, Gemma3Vision)
PALIGEMMA = with_vision({"gemma": _GEMMA, "gemma2": gemma.GEMMA2}, PaliGemmaVision)

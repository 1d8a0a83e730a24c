"""A served diffusion model as callers see it: it checks what they ask, and makes jobs of it."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from npu_engine.errors import ContextLengthError, InvalidRequestError, summarize
from npu_engine.pipelines.draw.denoising import Drawing, Tokens
from npu_engine.pipelines.served import ServedModel, check_text
from npu_engine.runtime.batching import BatchJob
from npu_engine.runtime.job import ResultJob

_RANGES = {"n": (1, 10), "steps": (1, 200), "guidance": (0, 50), "strength": (0, 1)}
_LONGEST_PROMPT = 32_000  # In characters, as at OpenAI.
_BYTES_PER_PIXEL = 32  # Of a result: as floats, as a file, and as that file's text.
_USUAL_STRENGTH = 0.3  # diffusers' own, for an image with no mask.


@dataclass(frozen=True, kw_only=True)
class DrawingParams:
    negative_prompt: str | None = None  # What to steer away from. It needs a guidance over 1.
    n: int = 1  # Each image's seed is one more than the last's.
    seed: int | None = None
    steps: int = 20
    guidance: float = 5.0
    strength: float | None = None  # How much of an image is noised: by default 0.3, or 1 if masked.

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InvalidRequestError(f"{name} must be from {least} to {most}.", name)
        if self.negative_prompt and self.guidance <= 1:
            raise InvalidRequestError("A negative prompt needs guidance over 1.", "negative_prompt")


class DrawingJob(BatchJob[Drawing], ResultJob[list[Image.Image]]):
    def result(self) -> list[Image.Image]:
        planes = ((each.result[0] / 2 + 0.5).clip(0, 1) * 255 for each in self.items)
        return [Image.fromarray(x.round().astype(np.uint8).transpose(1, 2, 0)) for x in planes]


@dataclass(eq=False, kw_only=True)
class DiffusionModel(ServedModel):
    name: str
    side: int  # Of its square images, in pixels.
    max_model_len: int
    tokenizers: Mapping[str, Any]  # By the input that each fills. They pad, and never cut.
    create_scheduler: Callable[[], Any]
    has_blank_negative: bool  # Whether no negative prompt means zeros, and not an empty text.
    needs_mask: bool
    truncates: bool

    def __post_init__(self) -> None:
        super().__init__(self.name, self.max_model_len, ["draw"])

    def draw(
        self,
        prompt: str,
        params: DrawingParams | None = None,
        *,
        image: Image.Image | None = None,
        mask: Image.Image | None = None,
    ) -> DrawingJob:
        """From the text alone, or from a square `image`: all of it, or where `mask` is white."""
        params = params or DrawingParams()
        self._check_images(image, mask, params)
        strength = 1.0 if image is None or mask else _USUAL_STRENGTH
        strength = strength if params.strength is None else params.strength
        if (steps := int(params.steps * strength)) < 1:
            raise InvalidRequestError("steps times strength must be at least 1.", "strength")
        is_blank = params.negative_prompt is None and self.has_blank_negative
        tokens = self._tokens(prompt, "prompt")
        negative = (
            None if is_blank else self._tokens(params.negative_prompt or "", "negative_prompt")
        )
        pixels = None if image is None else 2 * self._planes(image, "RGB") - 1
        painted = None if mask is None else (self._planes(mask, "L") >= 0.5).float()
        seed = secrets.randbits(62) if params.seed is None else params.seed
        items = []
        for index in range(params.n):
            scheduler, first_step = self._schedule(params.steps, params.steps - steps)
            item = Drawing(
                self.max_model_len,
                prompt=tokens,
                negative_prompt=negative,
                scheduler=scheduler,
                first_step=first_step,
                guidance=params.guidance,
                seed=(seed + index) % 2**64,
                pixels=pixels,
                mask=painted,
            )
            item.is_from_noise = image is None or (mask is not None and strength == 1)
            items.append(item)
        job = DrawingJob(self.name, items)
        job.nbytes += params.n * _BYTES_PER_PIXEL * self.side**2
        return job

    def _check_images(
        self, image: Image.Image | None, mask: Image.Image | None, params: DrawingParams
    ) -> None:
        if self.needs_mask and mask is None:
            raise InvalidRequestError(f"{self.name} only inpaints, so it needs a mask.", "mask")
        if image is None:
            if mask is not None or params.strength is not None:
                raise InvalidRequestError("A mask or a strength needs an image.", "image")
        elif image.width != image.height:
            message = f"The image must be square, not {image.width}x{image.height}."
            raise InvalidRequestError(message, "image")
        elif mask is not None and mask.size != image.size:
            raise InvalidRequestError("The mask must have the image's size.", "mask")

    def _schedule(self, steps: int, skipped: int) -> tuple[Any, int]:
        scheduler = self.create_scheduler()
        try:
            scheduler.set_timesteps(steps)
        except ValueError as error:
            raise InvalidRequestError(f"steps: {summarize(error)}.", "steps") from error
        if hasattr(scheduler, "set_begin_index"):
            scheduler.set_begin_index(skipped * scheduler.order)
        return scheduler, skipped * scheduler.order

    def _tokens(self, text: str, param: str) -> Tokens:
        if len(text) > _LONGEST_PROMPT:
            raise ContextLengthError(self.max_model_len, f"{param} is far too long", param)
        tokens, most = {}, self.max_model_len
        for name, tokenizer in self.tokenizers.items():
            ids = tokenizer.encode(check_text(text, param)).ids
            if len(ids) > most and not self.truncates:
                detail = f"{param} has {len(ids)}; shorten it, or serve with --auto-truncate"
                raise ContextLengthError(most, detail, param)
            tokens[name] = torch.tensor([ids[: most - 1] + ids[-1:]])
        return tokens

    def _planes(self, image: Image.Image, mode: str) -> Tensor:
        """[1, channels, side, side], from 0 to 1."""
        resized = image.resize((self.side, self.side), Image.Resampling.LANCZOS).convert(mode)
        levels = np.atleast_3d(np.asarray(resized, np.float32))
        return torch.from_numpy(levels / 255).permute(2, 0, 1)[None]

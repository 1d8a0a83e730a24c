"""A prompt that is given as vectors, one for each token."""

from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from npu_engine.errors import InvalidRequestError, summarize
from npu_engine.models.towers.vision import Tile
from npu_engine.pipelines.decoding.image_prompts import place_at

PARAM = "prompt_embeds"
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class PromptEmbeds:
    def __init__(self, vectors: Tensor) -> None:
        """[tokens, width], as transformers takes them in `inputs_embeds`."""
        vectors = vectors[0] if vectors.ndim == 3 and len(vectors) == 1 else vectors
        if vectors.ndim != 2 or not vectors.numel() or vectors.dtype not in _FLOATS:
            found = f"{vectors.dtype} {list(vectors.shape)}"
            raise InvalidRequestError(
                f"{PARAM} must be floats of [tokens, width], not {found}.", PARAM
            )
        vectors = vectors.detach().to(torch.float32, copy=True)
        if not vectors.isfinite().all():
            raise InvalidRequestError(f"{PARAM} holds a value that is not finite.", PARAM)
        self.tokens, self.width = vectors.shape
        self.placed = place_at(0, Tile(None, {"features": vectors}, self.tokens))

    @classmethod
    def read(cls, data: bytes) -> Self:
        """From a safetensors file of one tensor, under any name."""
        try:
            (vectors,) = safetensors.torch.load(data).values()
        except Exception as error:  # It raises its own, PyTorch's and Python's.
            raise InvalidRequestError(
                f"{PARAM} must be a safetensors file of one tensor, and never torch.save's pickle "
                f"({summarize(error)}).",
                PARAM,
            ) from error
        return cls(vectors)

"""A served model of depth, such as DPT or Depth Anything."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL.Image import Image
from torch.nn.functional import interpolate

from npu_engine.device.arrays import Array
from npu_engine.pipelines.encode.canvas import Size, canvases, nearest, program_for
from npu_engine.pipelines.encode.media import MediaItem, media_job, preprocess
from npu_engine.pipelines.encode.model import EncoderJob
from npu_engine.pipelines.served import ServedModel

ASPECTS = ((1, 1), (4, 3), (16, 9))
_BYTES_PER_PIXEL = 16  # Of a map, and the copies that encoding it takes.


def depth_sizes(processor: Any) -> list[Size]:
    def resized(image: Image) -> Size:
        *_, high, wide = preprocess(processor, image, do_pad=False).shape
        return high, wide

    return canvases(ASPECTS, resized)


class DepthEstimator(ServedModel):
    """These take no mask, so an image is stretched to the nearest canvas, and its map back."""

    def __init__(self, name: str, processor: Any) -> None:
        super().__init__(name, 1, ["estimate_depth"])
        if getattr(processor, "do_pad", False):
            raise ValueError("a processor that pads is not supported")
        self._processor, self._sizes = processor, depth_sizes(processor)

    def estimate(self, images: Sequence[Image]) -> EncoderJob[Array]:
        """For each image, a map of its own [height, width]."""
        sizes = [(each.height, each.width) for each in images]

        def finish(index: int, rows: Array) -> Array:
            planes = torch.from_numpy(rows)[None, None]
            depth: Array = interpolate(planes, sizes[index], mode="bicubic")[0, 0].numpy()
            return depth

        job = media_job(self.name, list(map(self._item, images)), finish)
        job.nbytes += _BYTES_PER_PIXEL * sum(high * wide for high, wide in sizes)
        return job

    def _item(self, image: Image) -> MediaItem:
        high, wide = canvas = nearest(self._sizes, image)
        exactly = {"size": {"height": high, "width": wide}, "keep_aspect_ratio": False}
        pixels = preprocess(self._processor, image.convert("RGB"), **exactly)
        return MediaItem(1, program_for(canvas), {"pixel_values": pixels})

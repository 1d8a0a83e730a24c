"""A served detector: DETR, which knows its classes, or Grounding DINO, which is told them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import interpolate, pad

from npu_engine.device.arrays import Array
from npu_engine.errors import ContextLengthError, InvalidRequestError
from npu_engine.pipelines.encode.canvas import Size, canvases, nearest, program_for
from npu_engine.pipelines.encode.media import MediaItem, media_job, preprocess
from npu_engine.pipelines.encode.model import EncoderJob
from npu_engine.pipelines.served import ServedModel, check_text
from npu_engine.text.tokenizer import Tokenizer

ASPECTS = ((1, 1), (4, 3), (5, 3))  # The last reaches the usual limit on the longer side.
_MOST_CHARACTERS = 100  # Of a label.

Columns = Mapping[str, Sequence[int]]  # For each label, the model's scores that stand for it.


@dataclass(frozen=True)
class Detection:
    label: str
    score: float
    box: tuple[float, float, float, float]  # Left, top, right and bottom, in the image's pixels.


def detector_sizes(processor: Any) -> list[Size]:
    return canvases(ASPECTS, lambda image: _size(preprocess(processor, image)))


class Detector(ServedModel):
    """An image is scaled as its processor says, and padded to a canvas under a mask."""

    default_threshold = 0.5

    def __init__(self, name: str, processor: Any, classes: Sequence[str]) -> None:
        super().__init__(name, 1, ["detect"])
        self._processor, self._sizes, self._classes = processor, detector_sizes(processor), classes

    def detect(
        self,
        images: Sequence[Image],
        *,
        labels: Sequence[str] | None = None,
        threshold: float | None = None,
    ) -> EncoderJob[list[Detection]]:
        """For each image, the objects that score over `threshold`, best first."""
        least = self.default_threshold if threshold is None else threshold
        if not 0 <= least <= 1:
            raise InvalidRequestError(f"threshold must be from 0 to 1, not {least}.", "threshold")
        if labels is not None and not labels:
            raise InvalidRequestError("labels is empty.", "labels")
        columns, text = self._read_labels(labels)
        items = [self._item(each, text) for each in images]
        sizes = [each.size for each in images]
        return media_job(
            self.name, items, lambda i, rows: list(_detections(rows, columns, least, *sizes[i]))
        )

    def _read_labels(self, labels: Sequence[str] | None) -> tuple[Columns, dict[str, Tensor]]:
        """And the inputs that say them."""
        columns: dict[str, list[int]] = {}
        for index, name in enumerate(self._classes):
            columns.setdefault(name, []).append(index)
        if unknown := [each for each in labels or () if each not in columns]:
            message = f"{self.name} has no label {unknown[0]!r:.100}; it has {', '.join(columns)}"
            raise InvalidRequestError(f"{message:.2000}.", "labels")
        return {name: columns[name] for name in labels or columns}, {}

    def _item(self, image: Image, text: Mapping[str, Tensor]) -> MediaItem:
        pixels = preprocess(self._processor, image.convert("RGB"))
        high, wide = _size(pixels)
        fitting = (size for size in self._sizes if high <= size[0] and wide <= size[1])
        if (canvas := next(fitting, None)) is None:  # A few pixels too long.
            canvas = nearest(self._sizes, image)
            high, wide = min(high, canvas[0]), min(wide, canvas[1])
            pixels = interpolate(pixels, (high, wide), mode="bilinear", antialias=True)
        margins = (0, canvas[1] - wide, 0, canvas[0] - high)
        mask = pad(torch.ones(1, high, wide, dtype=torch.bool), margins)
        inputs = {"pixel_values": pad(pixels, margins), "pixel_mask": mask, **text}
        return MediaItem(1, program_for(canvas), inputs)


class GroundedDetector(Detector):
    """It scores each box against each token of a text, such as "a cat. a dog."."""

    default_threshold = 0.25

    def __init__(self, name: str, processor: Any, tokenizer: Tokenizer, text_length: int) -> None:
        super().__init__(name, processor, ())
        self._tokenizer, self._text_length = tokenizer, text_length

    def _read_labels(self, labels: Sequence[str] | None) -> tuple[Columns, dict[str, Tensor]]:
        if labels is None:
            message = f'{self.name} needs labels to look for, such as ["a cat", "a dog"].'
            raise InvalidRequestError(message, "labels")
        if len(labels) > self._text_length or max(map(len, labels)) > _MOST_CHARACTERS:
            message = f"There may be {self._text_length} labels of {_MOST_CHARACTERS} characters."
            raise InvalidRequestError(message, "labels")
        text, spans = "", {}
        for label in dict.fromkeys(labels):
            phrase = check_text(label, "labels").strip().rstrip(".").lower()
            spans[label] = range(len(text), len(text) + len(phrase))
            text += f"{phrase}. "
        encoding = self._tokenizer.encode(text.rstrip())
        if (spare := self._text_length - len(encoding)) < 0:
            raise ContextLengthError(self._text_length, f"labels has {len(encoding)}", "labels")
        starts = {i: start for i, (start, end) in enumerate(encoding.offsets) if end > start}
        columns = {n: [i for i, at in starts.items() if at in span] for n, span in spans.items()}
        if not all(columns.values()):
            raise InvalidRequestError("A label is blank.", "labels")
        rows = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask}
        return columns, {name: pad(torch.tensor([row]), (0, spare)) for name, row in rows.items()}


def _size(pixels: Tensor) -> Size:
    return pixels.shape[-2], pixels.shape[-1]


def _detections(
    rows: Array, columns: Columns, threshold: float, width: int, height: int
) -> Iterator[Detection]:
    """A row has a box's centre and size as shares of the image's, and then its scores."""
    names, scale = list(columns), np.array([width, height] * 2)
    scores = np.stack([rows[:, 4:][:, list(each)].max(axis=1) for each in columns.values()], 1)
    centres, halves, best = rows[:, :2], rows[:, 2:4] / 2, scores.max(axis=1)
    boxes = np.concatenate([centres - halves, centres + halves], axis=1).clip(0, 1) * scale
    for row in np.argsort(-best, kind="stable")[: np.count_nonzero(best > threshold)]:
        yield Detection(names[scores[row].argmax()], float(best[row]), tuple(boxes[row].tolist()))

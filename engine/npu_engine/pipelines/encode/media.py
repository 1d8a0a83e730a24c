"""A served classifier of images or sounds, or CLIP. Each input is one run of an exported model."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from npu_engine.device.arrays import Array
from npu_engine.device.runtime import LoadedProgram
from npu_engine.errors import InvalidRequestError, summarize
from npu_engine.media.audio import SAMPLE_RATE, read_audio
from npu_engine.pipelines.encode.inputs import InputTokenizer, Truncate
from npu_engine.pipelines.encode.labels import Classification, LabelSet
from npu_engine.pipelines.encode.model import EncoderJob, Result
from npu_engine.pipelines.served import ServedModel
from npu_engine.pipelines.towers import run_pass
from npu_engine.runtime.batching import BatchItem

MAX_SOUND_SECONDS = 600

Medium = Literal["image", "audio"]


@dataclass(eq=False)
class MediaItem(BatchItem):
    program: str
    inputs: Mapping[str, Tensor]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.inputs.values())


def media_job(
    model: str, items: list[MediaItem], finish: Callable[[int, Array], Result]
) -> EncoderJob[Result]:
    """`finish` is given an item's index, and the rows that its program made."""
    if not items:
        raise InvalidRequestError("input is empty.", "input")
    return EncoderJob(model, items, lambda index, item: finish(index, item.result))


class MediaEncoder(ServedModel):
    """It takes Pillow images, or the bytes of recordings, as its `medium` says."""

    def __init__(
        self,
        name: str,
        medium: Medium,
        processor: Any,
        labels: LabelSet | None,
        texts: Callable[[Truncate], InputTokenizer] | None,
        text_length: int,
    ) -> None:
        super().__init__(name, text_length, ["classify" if labels else "embed"])
        self.medium = medium
        self._processor, self._labels, self._texts = processor, labels, texts

    def classify(self, inputs: Sequence[Image | bytes]) -> EncoderJob[Classification]:
        if (labels := self._labels) is None:
            raise InvalidRequestError(f"{self.name} cannot classify.", "model")

        def finish(logits: Array) -> Classification:
            return Classification(labels.names[logits.argmax()], labels.scores(logits).tolist())

        return self._job([self._item(each) for each in inputs], finish)

    def embed(
        self, inputs: Sequence[Image | str], *, truncate: Truncate = None
    ) -> EncoderJob[Array]:
        """Unit vectors, of images and texts alike."""
        if self._texts is None:
            raise InvalidRequestError(f"{self.name} cannot embed.", "model")
        texts = self._texts(truncate).encode([each for each in inputs if isinstance(each, str)])
        items = [
            self._text(next(texts).ids) if isinstance(x, str) else self._item(x) for x in inputs
        ]
        return self._job(
            items, lambda vector: vector / max(np.linalg.norm(vector), np.float32(1e-12))
        )

    def _job(self, items: list[MediaItem], finish: Callable[[Array], Result]) -> EncoderJob[Result]:
        return media_job(self.name, items, lambda _, rows: finish(rows[0]))

    def _text(self, ids: list[int]) -> MediaItem:
        """It attends only backwards, and is read at its first end token, so padding is unseen."""
        padded = ids + ids[-1:] * (self.max_model_len - len(ids))
        return MediaItem(len(ids), "text", {"values": torch.tensor([padded])})

    def _item(self, given: Image | bytes) -> MediaItem:
        if isinstance(given, Image) != (self.medium == "image"):
            raise InvalidRequestError(f"{self.name} takes {self.medium} input.", "input")
        if isinstance(given, Image):
            return MediaItem(
                1, "media", {"values": preprocess(self._processor, given.convert("RGB"))}
            )
        samples = np.concatenate(list(read_audio(io.BytesIO(given), MAX_SOUND_SECONDS)))
        return MediaItem(1, "media", {"values": preprocess(self._processor, samples)})


def preprocess(processor: Any, given: Image | Array, **options: Any) -> Tensor:
    if isinstance(given, Image):
        try:
            made = processor(given, return_tensors="pt", **options)
        except (ValueError, ZeroDivisionError) as error:
            raise InvalidRequestError(
                f"An image cannot be used: {summarize(error)}.", "input"
            ) from error
    else:  # A spectrogram needs one whole frame.
        samples = np.pad(given, (0, max(0, SAMPLE_RATE // 40 - len(given))))
        made = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    values: Tensor = made[processor.model_input_names[0]].float()
    return values


class MediaRunner:
    batch_rows = batch_items = 1

    def __init__(self, programs: Mapping[str, LoadedProgram]) -> None:
        self._programs = programs

    def run(self, items: Sequence[MediaItem]) -> Iterator[None]:
        (item,) = items
        program = self._programs[item.program]
        yield from run_pass(program, item.inputs)
        item.result = program.read("features").copy()

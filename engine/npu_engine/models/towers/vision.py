"""What a vision-language family states about its images."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from PIL.Image import Image
from torch import Tensor

from npu_engine.compiler.trace import Input


@dataclass(frozen=True)
class Tile:
    """Some `runs` of the tower, which stand for consecutive tokens."""

    program: str | None  # With none, its only input is its "features".
    inputs: Mapping[str, Tensor]
    tokens: int
    rows: int | None = None  # The program's real rows, if not all.
    grid: tuple[int, int] | None = None  # Its tokens' height and width, for multi-axis rotary.
    # The row of the tower's outputs for each token, if not its own; -1 keeps its embedding.
    order: Tensor | None = None
    runs: int = 1  # Each input is cut into so many, along its first axis.

    @property
    def image_tokens(self) -> int:
        return self.tokens if self.order is None else int((self.order >= 0).sum())


@dataclass(frozen=True)
class PlacedTile:
    span: range  # Its tokens' positions in a prompt.
    key: str  # A digest of its inputs, and of the request's salt.
    tile: Tile


class Vision(ABC):
    """By default, the tower takes squares of one size."""

    language_modules: ClassVar[tuple[str, ...]] = ("model.language_model", "lm_head")
    older_prefix: ClassVar[str] = "language_model.model"  # Of the first of them.
    # The tokens that attend to one another both ways.
    bidirectional: Literal["image", "prompt"] | None = None
    # These three are for a language model that is traced.
    only_windows_look_ahead = False  # Whether its layers without a window stay causal.
    has_coordinates = False  # Whether its rotary positions are a time, a height and a width.
    deep_layers = 0  # After so many layers, more of a token's features are added to its state.
    template: ClassVar[str | None] = None  # For a family that has no chat template.
    # Keys of the language model's that transformers treats otherwise when it has a tower.
    text_requires: ClassVar[Mapping[str, object]] = {}
    marker: ClassVar[str]  # What the chat template writes for an image.
    lone_image: ClassVar[str] = "{image}{text}"  # A prompt of one image, with no chat.
    tile_tokens: int  # The most that a tile has.

    def __init__(self, config: Any) -> None:
        self.config = config

    @property
    def activations(self) -> int:
        """The values in one hidden state of each of its programs."""
        tower = self.config.vision_config
        return int((tower.image_size // tower.patch_size) ** 2 * tower.hidden_size)

    def programs(self) -> dict[str, dict[str, Input]]:
        side = self.config.vision_config.image_size
        return {"image": {"pixels": Input((1, 3, side, side), torch.float32)}}

    def encode(self, model: Any, **inputs: Tensor) -> Tensor:
        features: Tensor = model.model.get_image_features(inputs["pixels"]).pooler_output
        return features

    @abstractmethod
    def prepare(self, processor: Any, image: Image, low_detail: bool) -> tuple[str, list[Tile]]:
        """The text that takes the marker's place, and a tile for each run of image tokens in it."""

    def _squares(self, pixels: Tensor) -> list[Tile]:
        return [Tile("image", {"pixels": each[None]}, self.tile_tokens) for each in pixels]

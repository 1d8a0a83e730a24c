"""The few sizes of image that a model is compiled for, when it could take any."""

from collections.abc import Callable, Iterable
from math import log

from PIL import Image

Size = tuple[int, int]  # Height and width.


def program_for(size: Size) -> str:
    return f"media_{size[0]}x{size[1]}"


def canvases(aspects: Iterable[Size], resized: Callable[[Image.Image], Size]) -> list[Size]:
    """What a processor makes of images with those proportions, either way up. Smallest first."""
    shapes = [each for wide, high in aspects for each in ((wide, high), (high, wide))]
    sizes = {resized(Image.new("RGB", (24 * wide, 24 * high))) for wide, high in shapes}
    return sorted(sizes, key=lambda size: (size[0] * size[1], size))


def nearest(sizes: Iterable[Size], image: Image.Image) -> Size:
    """In its proportions."""
    return min(sizes, key=lambda size: abs(log(size[0] * image.width / (size[1] * image.height))))

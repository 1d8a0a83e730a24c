"""Reads an image file as its viewer would show it."""

import io
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from npu_engine.errors import InvalidRequestError, OverloadedError, summarize

MAX_PIXELS = 50_000_000
MAX_ASPECT = 200  # Processors scale the short side up, so a sliver would become enormous.

# By EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(
    data: bytes,
    max_pixels: int = MAX_PIXELS,
    param: str = "image",
    *,
    admit: Callable[[int], None] = lambda _: None,
    opacity: bool = False,
) -> Image.Image:
    """A JPEG, PNG or WebP as upright RGB, on white where it is transparent.

    `admit` is given its pixels before they are decoded, and may raise `OverloadedError`.
    With `opacity`, it gives only how opaque each pixel is.
    """
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "WEBP"]) as image:
            width, height = image.size
            if width * height > max_pixels:
                raise ValueError(
                    f"it has {width * height:,} pixels, and the limit is {max_pixels:,}"
                )
            if max(width, height) > MAX_ASPECT * min(width, height):
                raise ValueError(f"one side is over {MAX_ASPECT} times the other")
            admit(width * height)
            upright = _upright(image)
            return upright.convert("RGBA").getchannel("A") if opacity else _as_rgb(upright)
    except OverloadedError:
        raise
    except UnidentifiedImageError as error:
        raise InvalidRequestError("The image is not a JPEG, PNG or WebP.", param) from error
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise InvalidRequestError(
            f"The image cannot be used: {summarize(error)}.", param
        ) from error


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` rewrites all the tags, and fails on any that is damaged."""
    image.load()
    with suppress(Exception):
        return image.transpose(_TURNS[image.getexif()[ExifTags.Base.Orientation]])
    return image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        levels = np.asarray(image)
        is_clear = levels == image.info.get("transparency", -1)
        image = Image.fromarray(np.where(is_clear, 255, levels >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")

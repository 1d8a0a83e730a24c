import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from npu_engine import InvalidRequestError, read_image
from tests.support.vision import picture

UPRIGHT = picture()
GREY = UPRIGHT.convert("L")


def saved(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def turned(form, **options):
    exif = Image.Exif()
    exif[0x0112] = 6  # The viewer must turn it a quarter clockwise.
    return saved(UPRIGHT.transpose(Image.Transpose.ROTATE_90), form, exif=exif, **options)


@pytest.mark.parametrize(
    ("data", "expected", "tolerance"),
    [
        (turned("PNG"), UPRIGHT, 0),
        (turned("WEBP", lossless=True), UPRIGHT, 0),
        (turned("JPEG", quality=98, subsampling=0), UPRIGHT, 2),
        (saved(UPRIGHT.convert("CMYK"), "JPEG", quality=98), UPRIGHT, 2),
        (saved(UPRIGHT.convert("RGBA")), UPRIGHT, 0),
        (saved(GREY), GREY, 0),
        (saved(UPRIGHT, exif=b"Exif\0\0garbagegarbage"), UPRIGHT, 0),
        (saved(Image.new("I;16", (4, 3), 9), transparency=9), Image.new("L", (4, 3), 255), 0),
        (saved(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)), GREY, 0),
        (saved(Image.new("LA", (4, 3), (0, 0))), Image.new("L", (4, 3), 255), 0),
        (saved(Image.new("RGBA", (4, 3), (0, 0, 0, 128))), Image.new("L", (4, 3), 127), 0),
        (saved(Image.new("P", (4, 3)), transparency=0), Image.new("L", (4, 3), 255), 0),
    ],
    ids=lambda value: "",
)
def test_a_file_is_read_as_it_is_shown(data, expected, tolerance):
    difference = np.asarray(read_image(data), int) - np.asarray(expected.convert("RGB"))
    assert np.abs(difference).mean() <= tolerance


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a JPEG"),
        (saved(UPRIGHT, "TIFF"), "not a JPEG"),
        (saved(UPRIGHT)[:400], "truncated"),
        (saved(Image.new("1", (8000, 7000))), "56,000,000 pixels"),
        (saved(Image.new("1", (1, 201))), "200 times"),
    ],
    ids=lambda value: "",
)
def test_a_bad_file_is_refused(data, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read_image(data)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_pillows(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(UPRIGHT, exif=exif)
    assert (
        read_image(data).tobytes()
        == ImageOps.exif_transpose(Image.open(io.BytesIO(data))).tobytes()
    )

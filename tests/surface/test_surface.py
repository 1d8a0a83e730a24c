"""All that a release offered is still offered. Its artifacts are in tests/weights/fixtures."""

from pathlib import Path

from tests.surface.describe import surface


def test_nothing_that_was_released_has_gone(tiny):
    released = Path(__file__).with_name("released.txt").read_text().splitlines()
    assert sorted({*released} - surface(tiny)) == []

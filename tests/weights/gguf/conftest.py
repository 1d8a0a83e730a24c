import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """The folder of files that llama.cpp's converter wrote."""
    folder = tmp_path_factory.mktemp("converted")
    with tarfile.open(Path(__file__).parent / "fixtures" / "converted.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder

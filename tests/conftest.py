import logging
import os

import pytest
import torch
from hypothesis import settings

from npu_engine import Engine, ModelConfig
from tests.support.checkpoints import save_checkpoint
from tests.support.hub import mock_hub
from tests.support.loading import loads  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# For the references that tests compute, whose models are too small to gain from more. An engine
# sets its own threads, and a server in another process is not affected.
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI has every program that a test needs, so a skip there means that a check was lost."""
    report = yield
    if report.skipped and item.config.getoption("no_skips") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"It would be skipped: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _private_compile_cache(tmp_path_factory):
    os.environ["NPUSERVE_CACHE_DIR"] = str(tmp_path_factory.mktemp("compile-cache"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _only_warnings_are_logged():
    """A command that an earlier test ran in this process turned the rest on."""
    for name in ("npu_engine", "npu_server"):
        logging.getLogger(name).setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small random Llama with a byte-level tokenizer."""
    return save_checkpoint(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(ModelConfig(tiny, name="tiny")) as engine:
        yield engine


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty hub on loopback, and an empty cache of it."""
    with mock_hub(tmp_path / "hub-cache", monkeypatch) as hub:
        yield hub

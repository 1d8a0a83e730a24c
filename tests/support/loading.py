"""Control over the loads that an engine makes while it serves."""

import threading

import pytest

from npu_engine.device.executors import create_executor
from npu_engine.loading.loader import start_once
from npu_engine.loading.on_demand import OnDemandLoader
from npu_engine.loading.precompile import Precompiler


class Loads:
    """Each load is listed in `begun`, and then waits for `gate`, which starts open."""

    def __init__(self):
        self.begun, self.gate = [], threading.Event()
        self.gate.set()


@pytest.fixture
def loads(monkeypatch):
    """Models are also compiled in this process, since a new one takes seconds to import PyTorch."""
    control, prepare = Loads(), OnDemandLoader.prepare

    def wait_then_prepare(loader, config):
        control.begun.append(config.served_name)
        assert control.gate.wait(60)
        return prepare(loader, config)

    def compile_here(precompiler, config):
        start_once(config, create_executor("native", 1), precompiler._cache)

    monkeypatch.setattr(OnDemandLoader, "prepare", wait_then_prepare)
    monkeypatch.setattr(Precompiler, "run", compile_here)
    yield control
    control.gate.set()

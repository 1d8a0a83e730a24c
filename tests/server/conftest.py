import threading
from contextlib import ExitStack

import pytest

from npu_engine import Engine, ModelConfig
from npu_engine.pipelines.decoding.runner import Runner
from tests.support import tokenizers
from tests.support.checkpoints import save_checkpoint
from tests.support.servers import serve_in_thread


@pytest.fixture(scope="package")
def server(tiny, tmp_path_factory):
    """Serves "tiny", and "org/pieces", which has a SentencePiece tokenizer and no chat template."""
    pieces = save_checkpoint(tmp_path_factory.mktemp("pieces"), tokenizer=tokenizers.sentencepiece)
    (pieces / "chat_template.jinja").unlink()
    models = [ModelConfig(tiny, name="tiny"), ModelConfig(pieces, name="org/pieces")]
    with Engine(*models) as engine, serve_in_thread(engine) as server:
        yield server


@pytest.fixture
def gated(tiny, monkeypatch):
    """Starts a server that runs one request at a time. Its decode steps wait for `gate`."""
    gate, entered, decode = threading.Semaphore(0), threading.Event(), Runner.run_decode

    def wait_then_decode(*arguments):
        entered.set()
        assert gate.acquire(timeout=60)
        return decode(*arguments)

    def start(max_queued_requests=1, runtime_timeout=None, **settings):
        config = ModelConfig(tiny, max_num_seqs=1)
        engine = Engine(
            config, max_queued_requests=max_queued_requests, runtime_timeout=runtime_timeout
        )
        server = stack.enter_context(serve_in_thread(stack.enter_context(engine), **settings))
        stack.callback(gate.release, 10_000)
        server.gate, server.entered = gate, entered
        return server

    monkeypatch.setattr(Runner, "run_decode", wait_then_decode)
    with ExitStack() as stack:
        yield start

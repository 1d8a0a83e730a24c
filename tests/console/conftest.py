import shutil
import threading
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from npu_engine import Engine, ModelConfig
from npu_engine.pipelines.decoding.runner import Runner
from tests.console.watched import MARKUP, Watched
from tests.support.adapters import save_adapter
from tests.support.batches import force_answers
from tests.support.checkpoints import save_checkpoint
from tests.support.encoders import save_model, save_wav2vec2, save_whisper
from tests.support.servers import serve_in_thread
from tests.support.sound import clip, encode, silence
from tests.support.vision import save_vision_model
from tests.text.families import tokenizer_of

# Without these, Chromium makes requests of its own.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    """Its microphone says two sentences, each time that it is opened."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH; Debian's package has that name.")
    said = tmp_path_factory.mktemp("microphone") / "said.wav"
    parts = [silence(0.5), clip("train"), silence(1.5), clip("apples"), silence(1)]
    said.write_bytes(encode(np.concatenate(parts), codec="pcm_s16le", rate=48_000))
    fake = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={said}%noloop",
    ]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS + fake)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """`tiny` runs one request at a time. The model with markup for a name has no chat template."""
    folder = tmp_path_factory.mktemp
    tiny = save_checkpoint(folder("thinker"), tokenizer=partial(tokenizer_of, "hermes"))
    bare = save_checkpoint(folder("bare"), num_hidden_layers=1)
    (bare / "chat_template.jinja").unlink()
    ranker = ("bert", "AutoModelForSequenceClassification")
    models = [
        ModelConfig(tiny, name="tiny", enable_lora=True, max_num_seqs=1, num_kv_blocks=40),
        ModelConfig(bare, name=MARKUP, max_num_seqs=1),
        ModelConfig(save_whisper(folder("whisper")), name="whisper", max_num_seqs=4),
        ModelConfig(save_vision_model(folder("eyes"), "idefics3"), name="eyes", max_num_seqs=1),
        ModelConfig(save_model(folder("vectors"), "bert"), name="vectors"),
        ModelConfig(save_model(folder("ranker"), *ranker, num_labels=1), name="ranker"),
    ]
    with Engine(*models) as engine, serve_in_thread(engine) as server:
        engine.load_adapter("pirate", save_adapter(folder("pirate"), tiny), model="tiny")
        yield server


@pytest.fixture
def speech_server(tmp_path):
    model = ModelConfig(save_wav2vec2(tmp_path), name="ctc")
    with Engine(model) as engine, serve_in_thread(engine) as server:
        yield server


@pytest.fixture
def watched(browser):
    """Any test fails if its page leaves the origin, breaks the policy or throws."""
    context = browser.new_context(
        viewport={"width": 1280, "height": 800}, permissions=["clipboard-read", "clipboard-write"]
    )
    watched = Watched(context.new_page())
    yield watched
    context.close()
    assert watched.errors == []
    assert watched.outside_requests == []


@pytest.fixture
def page(watched, server):
    watched.open(server.url)
    expect(watched.page.locator("#connection")).to_have_text("Connected")
    return watched.page


@pytest.fixture
def script(server, monkeypatch):
    """Makes `tiny` write a given reply, and gives its length in tokens."""

    def say(reply):
        tokenizer = server.engine.model("tiny").tokenizer
        tokens = tokenizer.encode(f"{reply}<|end|>", add_special_tokens=False).ids
        force_answers(monkeypatch, tokens)
        return len(tokens)

    return say


@pytest.fixture
def gate(monkeypatch):
    """Each decode step waits for a release, so a test decides how far an answer has come."""
    gate, decode = threading.Semaphore(0), Runner.run_decode

    def decode_then_wait(*arguments):
        choices = decode(*arguments)  # This also sends what the step before it made.
        assert gate.acquire(timeout=60)
        return choices

    monkeypatch.setattr(Runner, "run_decode", decode_then_wait)
    yield gate
    gate.release(10_000)

"""What must hold on every route, whatever the kind of model."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from npu_engine import Engine, ModelConfig
from npu_engine.loading.catalog import describe
from npu_engine.pipelines.transcribe.waveform_runner import WaveformRunner
from npu_engine.runtime.batching import BatchWorker
from npu_server.app import describe_app
from tests.support.checkpoints import save_checkpoint
from tests.support.encoders import save_model, save_wav2vec2, save_whisper
from tests.support.servers import serve_in_thread, wait_until
from tests.support.sound import clip, encode

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
RANKER = ("bert", "AutoModelForSequenceClassification")
SOUND = {"file": encode(clip("apples"))}  # Noise would never reach a model.


def save_all(make_folder):
    return {
        "chat": save_checkpoint(make_folder("chat"), max_position_embeddings=256),
        "ctc": save_wav2vec2(make_folder("ctc")),
        "whisper": save_whisper(make_folder("whisper")),
        "vectors": save_model(make_folder("vectors"), "bert"),
        "ranker": save_model(make_folder("ranker"), *RANKER, num_labels=1),
    }


def start(folders):
    return Engine(*(ModelConfig(each, name=name, max_num_seqs=8) for name, each in folders.items()))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        start(save_all(tmp_path_factory.mktemp)) as engine,
        serve_in_thread(engine, lora_dir=tmp_path_factory.mktemp("lora"), max_n=8) as server,
    ):
        yield server


def test_schemathesis_finds_no_5xx_and_no_reply_outside_the_schema(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--url", server.url]
    options = [
        "--checks",
        ",".join(CHECKS),
        "--seed",
        "1",
        "--max-examples",
        "20",
    ]
    schema = Path(__file__).parents[2] / "openapi.yaml"
    run = subprocess.run(
        [*command, *options, "--suppress-health-check", "all", schema],
        cwd=tmp_path,
        env=os.environ | {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzzing_hooks.py"))},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    posted = {
        path for path, verbs in describe_app(False).openapi()["paths"].items() if "post" in verbs
    }
    unanswered = {
        p for p in posted if not server.metric("http_requests_total", route=p, status="200")
    }
    # No model here has these abilities.
    assert unanswered == {
        *("/v1/forecast", "/infill", "/detect", "/depth"),
        *("/v1/images/generations", "/v1/images/edits"),
    }


def test_nan_is_never_a_200(tmp_path_factory):
    folders = save_all(tmp_path_factory.mktemp)
    for folder in folders.values():
        weights = load_file(path := folder / "model.safetensors")
        damaged = {
            n: torch.full_like(w, torch.nan) for n, w in weights.items() if "norm" in n.lower()
        }
        save_file(weights | damaged, path, {"format": "pt"})
    with start(folders) as engine, serve_in_thread(engine) as server:
        post = server.http.post
        replies = [
            post("/v1/completions", json={"prompt": "a"}),
            post(
                "/v1/completions",
                json={"prompt": "a b", "max_tokens": 0, "echo": True, "logprobs": 1},
            ),
            post("/v1/responses", json={"input": "a"}),
            post("/v1/embeddings", json={"input": "a", "encoding_format": "base64"}),
            post("/pooling", json={"input": "a"}),
            post("/classify", json={"input": "a"}),
            post("/rerank", json={"query": "a", "documents": ["b"]}),
            post("/v1/audio/transcriptions", files=SOUND, data={"model": "ctc"}),
            post("/v1/audio/transcriptions", files=SOUND, data={"model": "whisper"}),
        ]
        streamed = server.events("/v1/completions", prompt="a")
        assert server.http.get("/health").status_code == 200
    assert [reply.status_code for reply in replies] == [500] * len(replies)
    for body in [*(reply.json() for reply in replies), *streamed]:
        assert "not finite" in body["error"]["message"]


@pytest.mark.parametrize(
    ("path", "request_"),
    [
        ("/v1/embeddings", {"json": {"input": "a", "priority": -3}}),
        ("/classify", {"json": {"input": "a", "priority": -3}}),
        ("/rerank", {"json": {"query": "a", "documents": ["b"], "priority": -3}}),
        ("/v1/audio/transcriptions", {"files": SOUND, "data": {"priority": -3}}),
    ],
)
def test_priority_reaches_the_queue(server, monkeypatch, path, request_):
    add, seen = BatchWorker.add, set()
    monkeypatch.setattr(BatchWorker, "add", lambda s, job: seen.add(job.priority) or add(s, job))
    server.http.post(path, **request_).raise_for_status()
    assert seen == {-3}


def test_an_encoder_takes_its_urgent_jobs_first(server):
    model, ended = server.engine.encoder(), []
    jobs = [model.embed(["word " * 40] * 60) for _ in range(3)]
    jobs[0].priority, jobs[2].priority = 1, -1
    server.engine.submit(jobs, lambda updates: ended.extend(job for job, _ in updates))
    wait_until(lambda: len(ended) == 3)
    assert ended == jobs[::-1]


def test_a_transcription_has_a_deadline(server, monkeypatch):
    monkeypatch.setattr(WaveformRunner, "run", lambda *_: iter(lambda: None, "never"))
    reply = server.http.post(
        "/v1/audio/transcriptions", files=SOUND, data={"deadline_seconds": 0.2}
    )
    assert (reply.status_code, reply.json()["error"]["code"]) == (408, "deadline_exceeded")
    wait_until(lambda: not server.metric("num_requests_running"))


def test_a_config_says_what_its_model_can_do(server):
    for name, model in server.engine.models.items():
        offer = describe(server.engine._catalog.named[name].config)
        assert isinstance(model, offer.kind)
        assert offer.abilities == model.abilities
        assert offer.max_model_len in (None, model.max_model_len)

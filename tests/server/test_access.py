"""Keys, origins, and what reaches the log."""

import json
import logging
import os

import openai
import pytest

from npu_engine.text.tokenizer import Tokenizer
from npu_server.app import describe_app
from npu_server.http import logs
from npu_server.settings import Settings
from npu_server.settings.sources import gather_settings
from npu_server.startup import StartupError, warn_if_open
from tests.server.test_cli import refusal
from tests.support.servers import serve_in_process, serve_in_thread

ORIGIN = {"origin": "https://app.example"}
PREFLIGHT = ORIGIN | {
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization",
}


@pytest.fixture(scope="module")
def guarded(engine, tmp_path_factory):
    settings = {"allowed_origins": [ORIGIN["origin"]], "lora_dir": tmp_path_factory.mktemp("lora")}
    with serve_in_thread(engine, api_key=["old", "new"], **settings) as server:
        yield server


def test_every_route_but_the_open_ones_needs_the_key(guarded):
    paths = {*describe_app().openapi()["paths"], "/openapi.json", "/none", "/health/", "/console/x"}
    for method in ("GET", "POST"):
        free = {p for p in paths if guarded.http.request(method, p).status_code != 401}
        assert free == {"/health", "/metrics"}
    assert guarded.http.get("/").status_code == 200


@pytest.mark.parametrize(
    ("header", "status"),
    [
        *((each, 200) for each in ("Bearer old", "Bearer new", "bearer  new")),
        *((each, 401) for each in ("", "Bearer", "Bearer ne", "Bearer newer", "new", "Basic new")),
        ("Bearer né".encode(), 401),
    ],
)
def test_keys(guarded, header, status):
    assert guarded.http.get("/v1/models", headers={"authorization": header}).status_code == status


def test_the_sdk_knows_the_refusal(guarded):
    with pytest.raises(openai.AuthenticationError) as error:
        guarded.sdk.models.list()
    assert error.value.code == "invalid_api_key"
    assert error.value.request_id
    assert guarded.sdk.with_options(api_key="new").models.list().data


def test_cors_is_off_unless_set(server, guarded):
    def allowed(reply):
        return reply.headers.get("access-control-allow-origin")

    assert allowed(server.http.get("/v1/models", headers=ORIGIN)) is None
    assert allowed(server.http.options("/v1/completions", headers=PREFLIGHT)) is None
    preflight = guarded.http.options("/v1/completions", headers=PREFLIGHT)
    assert (preflight.status_code, allowed(preflight)) == (200, ORIGIN["origin"])
    assert allowed(guarded.http.get("/v1/models", headers=ORIGIN)) == ORIGIN["origin"]
    assert allowed(guarded.http.get("/health", headers={"origin": "https://b.example"})) is None


@pytest.mark.parametrize(
    ("address", "key", "warns"),
    [("0.0.0.0", None, True), ("::", None, True), ("0.0.0.0", "k", False), ("::1", None, False)],
)
def test_an_open_bind_with_no_key_warns(caplog, address, key, warns):
    warn_if_open(address, Settings(api_key=key))
    assert ("--api-key" in caplog.text) == warns


@pytest.mark.parametrize("words", [[""], ["secret word"], ["secreté"], ["one", "secret"]])
def test_a_bad_key_is_refused_and_not_shown(words):
    line = refusal("--api-key", *words)
    assert "--api-key" in line
    assert "secret" not in line


@pytest.mark.parametrize(
    "content",
    [
        *(f"api-key: {key}\n" for key in ("", "''", "!secret", "#secret", "&secret", "'secret")),
        "port: 1\n api-key: secret\n",
        "models:\n- model: a\n  api-key: secret\n",
    ],
)
def test_a_key_that_a_config_file_would_lose_is_refused_and_not_shown(tmp_path, content):
    (tmp_path / "config").write_text(content)
    with pytest.raises(StartupError) as error:
        gather_settings({"config": tmp_path / "config"})
    assert "secret" not in str(error.value).replace(str(tmp_path), "")


def test_an_empty_variable_does_not_open_the_server():
    assert "is empty" in refusal(NPUSERVE_API_KEY="")


def test_another_sites_form_is_refused(guarded):
    def status(origin, site):
        headers = {"origin": origin, "sec-fetch-site": site, "authorization": "Bearer new"}
        path = "/v1/audio/transcriptions"
        return guarded.http.post(path, files={"file": b""}, headers=headers).status_code

    assert status("https://b.example", "cross-site") == 403
    assert status(ORIGIN["origin"], "cross-site") == status(guarded.url, "same-origin") == 400


def test_the_log_has_ids_and_no_prompts_or_keys(tiny, tmp_path):
    log, key = tmp_path / "log", {"authorization": "Bearer secret-2"}
    env = os.environ | {"NPUSERVE_API_KEY": "secret-1 secret-2"}
    with serve_in_process(log, tiny, "--served-model-name", "tiny", env=env) as server:
        replies = [
            server.http.post("/v1/completions", json={"prompt": "secret"}, headers=key),
            server.http.post(
                "/v1/completions", json={"prompt": "a", "model": "secret"}, headers=key
            ),
            server.http.get("/secret%0A?key=secret", headers={"authorization": "Bearer secret"}),
        ]
    lines = {each.get("request_id"): each for each in map(json.loads, log.read_text().splitlines())}
    logged = [lines[reply.headers["x-request-id"]] for reply in replies]
    assert [(each["status"], each.get("model"), each.get("error")) for each in logged] == [
        (200, "tiny", None),
        (404, None, "model_not_found"),
        (401, None, "invalid_api_key"),
    ]
    assert "secret" not in log.read_text()


@pytest.mark.parametrize("as_text", [False, True])
def test_an_unexpected_error_is_logged_by_place_and_id(server, monkeypatch, tmp_path, as_text):
    def fail(_, tokens):
        raise ValueError(tokens)

    monkeypatch.setattr(Tokenizer, "decode", fail)
    handler = logging.FileHandler(tmp_path / "log")
    handler.setFormatter(logs.Formatter(as_text))
    monkeypatch.setattr(logging.getLogger("npu_server"), "handlers", [handler])
    reply = server.http.post("/detokenize", json={"tokens": [123, 45]})
    handler.close()
    text = (tmp_path / "log").read_text()
    assert all(each in text for each in (reply.headers["x-request-id"], "in fail", "ValueError"))
    assert "123, 45" not in text

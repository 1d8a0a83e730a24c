import json
import shutil
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from npu_engine import Engine, ModelConfig, SamplingParams
from npu_engine.pipelines.decoding.runner import Runner
from tests.support.adapters import save_adapter
from tests.support.batches import run_together
from tests.support.servers import serve_in_process, serve_in_thread

LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"


@pytest.fixture(scope="module")
def root(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for seed, name in enumerate(["inside/a", "inside/b", "outside"]):
        save_adapter(root / name, tiny, seed)
    (root / "inside/link").symlink_to(root / "outside")
    shutil.copytree(root / "inside/a", root / "inside/half")
    (root / "inside/half/adapter_model.safetensors").unlink()
    (root / "inside/half/adapter_model.safetensors").symlink_to(
        root / "outside/adapter_model.safetensors"
    )
    return root


@pytest.fixture(scope="module")
def lora_server(tiny, root):
    modules = [
        f"first={root}/inside/a",
        json.dumps({"name": "org/second", "path": f"{root}/outside"}),
    ]
    flags = [
        "--served-model-name",
        "base",
        "--lora-dir",
        root / "inside",
        "--lora-modules",
        *modules,
    ]
    with serve_in_process(root / "log", tiny, *flags) as server:
        yield server


def answer(server, model):
    reply = server.sdk.completions.create(model=model, prompt="hello", seed=0, logprobs=1)
    assert reply.model == model
    return reply.choices


def test_adapters_are_models(lora_server):
    cards = [(card.id, card.parent) for card in lora_server.sdk.models.list()]
    assert cards == [("base", None), ("first", "base"), ("org/second", "base")]
    assert (
        answer(lora_server, "base")
        != answer(lora_server, "first")
        != answer(lora_server, "org/second")
    )


def test_load_replace_and_unload(lora_server, root):
    def post(path, **body):
        return lora_server.http.post(path, json={"lora_name": "new", **body}).status_code

    assert post(LOAD, lora_path="b") == 200
    assert answer(lora_server, "new") != answer(lora_server, "first")
    assert post(LOAD, lora_path="a") == 400
    assert post(LOAD, lora_path=str(root / "inside/a"), load_inplace=True) == 200
    assert answer(lora_server, "new") == answer(lora_server, "first")
    assert [post(UNLOAD), post(UNLOAD)] == [200, 404]
    assert lora_server.http.get("/v1/models/new").status_code == 404


@pytest.mark.parametrize(
    "path", ["../outside", "{root}/outside", "link", "half", "a/../../missing"]
)
def test_nothing_outside_the_folder_is_read(lora_server, root, path):
    reply = lora_server.http.post(
        LOAD, json={"lora_name": "x", "lora_path": path.format(root=root)}
    )
    assert reply.status_code == 400
    assert "must lie inside" in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("lora_name", name) for name in ("", "base", "a,b", "a\nb", "x" * 300, "\ud800", None)),
        *(("lora_path", path) for path in ("", "org/on-the-hub", "a\0", "x" * 300, "\ud800")),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_body(lora_server, field, value):
    body = json.dumps({"lora_name": "x", "lora_path": "a", field: value})
    reply = lora_server.http.post(LOAD, content=body, headers={"content-type": "application/json"})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, field)


def test_the_routes_need_lora_dir(server):
    for path in (LOAD, UNLOAD):
        assert server.http.post(path, json={"lora_name": "a", "lora_path": "a"}).status_code == 404
    assert "lora_requests_info" not in server.http.get("/metrics").text


def test_the_gauge_names_running_and_waiting_adapters(tiny, root, monkeypatch):
    def gauge():
        families = text_string_to_metric_families(server.http.get("/metrics").text)
        (sample,) = next(f.samples for f in families if f.name == "npuserve_lora_requests_info")
        assert sample.value == pytest.approx(time.time(), abs=60)
        return list(sample.labels.items())

    def labels(running, waiting):
        return [
            ("max_lora", "1"),
            ("running_lora_adapters", running),
            ("waiting_lora_adapters", waiting),
        ]

    decode, seen = Runner.run_decode, []
    monkeypatch.setattr(Runner, "run_decode", lambda *args: seen.append(gauge()) or decode(*args))
    config = ModelConfig(tiny, enable_lora=True, max_loras=1)
    with Engine(config) as engine, serve_in_thread(engine) as server:
        names = ['a"\\', "b", "c"]
        for name, folder in zip(names, ["inside/a", "inside/b", "outside"], strict=True):
            engine.load_adapter(name, root / folder)
        params = SamplingParams(max_tokens=2, ignore_eos=True)
        run_together(engine, [engine.model(name).request([5], params) for name in names])
        assert seen == [labels('a"\\', "b,c"), labels("b", "c"), labels("c", "")]
        assert gauge() == labels("", "")

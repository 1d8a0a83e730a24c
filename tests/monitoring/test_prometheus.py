"""A real Prometheus, with the shipped config, scrapes a server that is in use."""

import math
import re
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest
import yaml

from npu_engine import Engine, ModelConfig
from tests.monitoring.files import ALERTS, DASHBOARD, DOCKER, needs, promtool, read_yaml
from tests.support.encoders import save_model, save_whisper
from tests.support.servers import serve_in_thread, wait_until
from tests.support.sound import recording, voice

pytestmark = needs("prometheus", "promtool")

# As Grafana fills them in, with every model selected.
(MODEL_VARIABLE,) = (each for each in DASHBOARD["templating"]["list"] if each["name"] == "model")
QUERIES = {
    f"{panel['title']} ({target['refId']})": target["expr"]
    .replace("$model", MODEL_VARIABLE["allValue"])
    .replace("$__rate_interval", "5m")
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
}


@pytest.fixture(scope="module")
def server(tiny, tmp_path_factory):
    models = [
        ModelConfig(tiny, name="chat", speculative_ngram=True),
        ModelConfig(save_whisper(tmp_path_factory.mktemp("speech")), name="speech"),
        ModelConfig(save_model(tmp_path_factory.mktemp("vectors"), "bert"), name="vectors"),
    ]
    with Engine(*models) as engine, serve_in_thread(engine, api_key="unused") as server:
        yield server


def use(server):
    # Left to run, a random model's greedy answer repeats itself, which the drafter needs.
    options = {"max_tokens": 300, "temperature": 0, "extra_body": {"ignore_eos": True}}
    messages = [{"role": "user", "content": "again and " * 10}]
    server.sdk.chat.completions.create(model="chat", messages=messages, **options)
    server.sdk.audio.transcriptions.create(model="speech", file=recording(voice(1)))
    server.sdk.embeddings.create(model="vectors", input="hello")


class Prometheus:
    def __init__(self, http):
        self._http = http

    def get(self, path, **parameters):
        reply = self._http.get(f"/api/v1/{path}", params=parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def numbers(self, query):
        """A ratio or a quantile of nothing is NaN, which a panel does not draw."""
        values = (float(each["value"][1]) for each in self.get("query", query=query)["result"])
        return list(filter(math.isfinite, values))

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self._http.get("/-/ready").is_success
        return False

    def wait_for_a_scrape(self):
        query = f"up == 1 and timestamp(up) > {time.time()}"
        wait_until(lambda: self.numbers(query))


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    config = read_yaml("prometheus.yml")
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DOCKER / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [server.url.removeprefix("http://")]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [
        "prometheus",
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
        "--log.level=warn",
    ]
    with (
        subprocess.Popen(command) as process,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as http,
    ):
        try:
            prometheus = Prometheus(http)
            wait_until(lambda: process.poll() is not None or prometheus.is_ready())
            assert process.poll() is None, "Prometheus did not start"
            # A rate needs two samples, and some series exist only after their first use.
            for _ in range(2):
                use(server)
                prometheus.wait_for_a_scrape()
            yield prometheus
        finally:
            process.kill()


def test_promtool_accepts_the_metrics(server):
    use(server)
    promtool("check", "metrics", text=server.http.get("/metrics").text)


@pytest.mark.parametrize("panel", QUERIES)
def test_a_dashboard_query_returns_data(prometheus, panel):
    assert prometheus.numbers(QUERIES[panel]), QUERIES[panel]


def test_the_dashboard_lists_every_model(prometheus):
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", MODEL_VARIABLE["query"]).groups()
    names = prometheus.get(f"label/{label}/values", **{"match[]": metric})
    assert names == ["chat", "speech", "vectors"]


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_reads_series_that_exist(prometheus, alert):
    """With its label matchers, since a misspelt label silences an alert as a misspelt name does."""
    expression = re.sub(r"\bby \(.*?\)|\[\w+\]|\w+(?=\(| by )", " ", ALERTS[alert])
    selectors = re.findall(r"[a-z_]\w*(?:\{.*?\})?", expression)
    assert selectors
    assert [each for each in selectors if not prometheus.numbers(each)] == []


def test_prometheus_evaluates_every_alert(prometheus):
    def health():
        groups = prometheus.get("rules")["groups"]
        return {rule["name"]: rule["health"] for group in groups for rule in group["rules"]}

    wait_until(lambda: "unknown" not in health().values())
    assert health() == dict.fromkeys(ALERTS, "ok")

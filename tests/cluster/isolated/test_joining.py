"""On a cluster that someone else started: `--ray-address`, and the Serve config file."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from npu_server.cluster.application import build
from npu_server.startup import StartupError
from tests.cluster import namespace
from tests.cluster.isolated.test_replicas import answer, change
from tests.support.servers import COMMAND, Server, open_request, serve_in_process, wait_until

HOLDER = """
import sys
from npu_server.cluster.connection import connected
with connected(None):
    import ray
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""
SERVE_CONFIG = Path(__file__).parents[3] / "docker/ray-serve.yaml"


@pytest.fixture(scope="module")
def cluster():
    assert namespace.is_inside()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        holder.address = holder.stdout.readline().strip()
        yield holder


def actors(cluster, deployment):
    found = []
    for process in psutil.Process(cluster.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (f":{deployment}" in " ".join(process.cmdline()))
    return found


@contextmanager
def serve_run(cluster, config):
    command = [Path(sys.executable).with_name("serve"), "run", "--address", cluster.address, config]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


def is_healthy(server):
    with suppress(httpx.TransportError):
        return server.http.get("/health").is_success


def test_joining_and_leaving(cluster, tiny, alone, tmp_path):
    flags = ["--ray-address", cluster.address, "--served-model-name", "tiny"]
    with serve_in_process(tmp_path / "log", tiny, *flags) as server:
        assert answer(server) == answer(alone)
        assert len(actors(cluster, "engine")) == 1
    wait_until(lambda: not actors(cluster, "engine"))


def test_a_replica_that_cannot_start_says_why(cluster, tmp_path):
    command = [*COMMAND, "serve", tmp_path, "--ray-address", cluster.address, "--port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("npuserve: ")
    assert "config.json" in result.stderr.splitlines()[-1]


def test_a_serve_config_file_is_never_open_by_accident():
    with pytest.raises(StartupError, match="no API key"):
        build({})
    assert build({"allow-anyone": True})


def test_the_serve_config_file_scales_and_outlives_its_ingress(
    cluster, tiny, folder, alone, tmp_path
):
    config = yaml.safe_load(SERVE_CONFIG.read_text())
    config["http_options"]["host"] = "127.0.0.1"
    (application,) = config["applications"]
    application["args"] |= {"models": [{"model": str(tiny), "name": "tiny"}], "threads": 1}
    application["args"] |= {"replicas": 1, "max-replicas": 2, "max-num-seqs": 2}
    application["args"] |= {"lora-dir": str(folder / "adapters"), "api-key": "k"}
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))

    server = Server("http://127.0.0.1:8000")
    with serve_run(cluster, tmp_path / "serve.yaml"):
        wait_until(lambda: is_healthy(server), 180)
        assert server.http.get("/v1/models").status_code == 401
        server.use_key("k")
        assert server.http.get("/", headers={"x-request-id": "a"}).headers["x-request-id"] == "a"
        assert change(server, "load", lora_name="x", lora_path="b").is_success
        events = server.events("/v1/completions", model="x", prompt="hello", seed=0)
        assert "".join(each["choices"][0]["text"] for each in events) == answer(alone, "b").text

        with ExitStack() as load:
            for _ in range(8):
                load.enter_context(open_request(server, n=128, max_tokens=630))
            wait_until(lambda: server.metric("replicas") == 2, 180)
        wait_until(lambda: not server.metric("num_requests_running"))

        (ingress,) = actors(cluster, "ingress")
        ingress.kill()
        wait_until(lambda: actors(cluster, "ingress") not in ([], [ingress]), 180)
        wait_until(lambda: is_healthy(server), 180)
        assert change(server, "load", lora_name="y", lora_path="a").is_success
        assert all(answer(server, "x") == answer(alone, "b") for _ in range(8))

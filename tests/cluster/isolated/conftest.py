import os

import psutil
import pytest
import yaml

from npu_engine import Engine, ModelConfig
from tests.cluster import namespace
from tests.support import tokenizers
from tests.support.adapters import save_adapter
from tests.support.checkpoints import save_checkpoint
from tests.support.encoders import save_model, save_wav2vec2
from tests.support.servers import serve_in_process, serve_in_thread

KEY = "the-key"

collect_ignore_glob = [] if namespace.is_inside() else ["test_*"]


def replica_processes(server):
    family = psutil.Process(server.process.pid).children(recursive=True)
    return [each for each in family if ":engine" in " ".join(each.cmdline())]


@pytest.fixture(scope="session", autouse=True)
def _as_one_who_joins():
    os.environ["RAY_AUTH_MODE"], os.environ["RAY_AUTH_TOKEN"] = "token", "shared"
    os.environ["RAY_USAGE_STATS_ENABLED"] = os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"


@pytest.fixture(scope="session")
def folder(tiny, tmp_path_factory):
    """Holds a config file. Its first two models are those that the API's tests expect."""
    folder = tmp_path_factory.mktemp("cluster")
    pieces = save_checkpoint(folder / "pieces", tokenizer=tokenizers.sentencepiece)
    (pieces / "chat_template.jinja").unlink()
    for seed, name in enumerate("ab"):
        save_adapter(folder / "adapters" / name, tiny, seed)
    models = [
        {"model": str(tiny), "name": "tiny"},
        {"model": str(pieces), "name": "org/pieces", "enable_lora": False},
        {"model": str(save_wav2vec2(folder / "ctc")), "name": "ctc"},
        {"model": str(save_model(folder / "vectors", "bert")), "name": "vectors"},
    ]
    config = {"models": models, "lora_dir": str(folder / "adapters"), "max_unread_tokens": 4096}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


@pytest.fixture(scope="session")
def alone(folder):
    """The same models in one process."""
    models = yaml.safe_load((folder / "config.yaml").read_text())["models"]
    configs = [ModelConfig(**{"enable_lora": True} | each) for each in models]
    with Engine(*configs) as engine, serve_in_thread(engine) as server:
        for name in "ab":
            engine.load_adapter(name, folder / "adapters" / name)
        yield server


@pytest.fixture(scope="session")
def server(folder, alone):
    assert namespace.is_inside()
    flags = ["--config", folder / "config.yaml", "--replicas", 2, "--api-key", KEY]
    with serve_in_process(folder / "log", *flags) as server:
        server.engine = alone.engine  # For its tokenizers.
        server.use_key(KEY)
        yield server
        cluster = psutil.Process(server.process.pid).children(recursive=True)
    assert server.process.returncode == 0
    assert not psutil.wait_procs(cluster, 30)[1]

import dataclasses
import json
import os
import socket
import subprocess

import pytest

from npu_engine import ModelConfig
from npu_server.cli import main
from npu_server.settings import ModelSettings
from tests.support.servers import COMMAND, serve_in_process


def refusal(*arguments, **variables):
    command = [*COMMAND, "serve", "--port", "0", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    return line


def test_a_busy_port(tiny):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        line = refusal(tiny, "--port", port)
    assert f"Port {port} is already in use" in line
    assert "--port" in line


def test_an_unknown_model(hub):
    line = refusal("nobody/nothing", HF_ENDPOINT=hub.url)
    assert "nobody/nothing is not a folder" in line
    assert "check the name" in line


def test_too_little_memory(tiny):
    assert "try --num-kv-blocks" in refusal(tiny, "--num-kv-blocks", 2 * 10**9)


@pytest.mark.parametrize(
    ("arguments", "variables", "named"),
    [
        (["--max-num-seqs", "many"], {}, "--max-num-seqs is 'many'"),
        ([], {"NPUSERVE_THREADS": "all"}, "NPUSERVE_THREADS is 'all'"),
        ([], {"NPUSERVE_MODELS": "it's"}, "NPUSERVE_MODELS"),
        (["--lora-modules", "nameless"], {}, "NAME=PATH"),
        (["--lora-dir", "/no/such/folder"], {}, "--lora-dir"),
        (["--host", "é..é"], {}, "check --host"),
        (["--dtype", "half"], {}, "--dtype"),
        (["model", "--served-model-name", "a", "b"], {}, "2 names for 1 models"),
    ],
)
def test_a_bad_setting(arguments, variables, named):
    assert named in refusal(*arguments, **variables)


def test_flags_and_variables_reach_the_engine(tiny, tmp_path):
    variables = {
        "NPUSERVE_MAX_MODEL_LEN": "99",
        "NPUSERVE_THREADS": "5",
        "NPUSERVE_ISA": "portable",
    }
    flags = ["--served-model-name", "a", "--served-model-name", "b", "--threads", 3]
    log = tmp_path / "log"
    with serve_in_process(log, tiny, tiny, *flags, env=os.environ | variables) as server:
        assert [(m.id, m.max_model_len) for m in server.sdk.models.list()] == [("a", 99), ("b", 99)]
    assert "a context of 99 tokens" in log.read_text()
    assert "native (portable, 3 threads)" in log.read_text()
    assert "Traceback" not in log.read_text()


def test_the_flags_mirror_the_engines_settings():
    defaults = {field.name: field.default for field in dataclasses.fields(ModelConfig)[2:]}
    assert (
        ModelSettings().model_dump() | {"enable_lora": False, "npu": None, "turned_off": set()}
        == defaults
    )


@pytest.mark.parametrize("arguments", [["http://127.0.0.1:99999"], ["--api-key", "é", "{url}"]])
def test_bench_refuses_a_bad_address_or_key(server, arguments):
    with pytest.raises(SystemExit, match="not valid"):
        main(["bench", *(each.format(url=server.url) for each in arguments), "tiny"])


def test_bench_measures_each_workload(server, capsys):
    before = server.metric("generation_tokens_total")
    sizes = ["--requests", "5", "--tokens-out", "7", "--extra", '{"prompt": [5, 6]}']
    workloads = ["--workload", "batch", "poisson", "--request-rate", "100"]
    main(["bench", f"{server.url}/v1", "tiny", *workloads, *sizes, "--json"])
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(r["workload"], r["requests"]) for r in results] == [("batch", 5), ("poisson", 5)]
    for result in results:
        assert result["output_tok_s"] / result["prompt_tok_s"] == pytest.approx(7 / 2, rel=0.01)
    assert server.metric("generation_tokens_total") - before == 2 * (4 + 5 * 7)

    main(["bench", server.url, "tiny", "--workload", "mixed", *sizes])
    assert "mixed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "extra", "message"),
    [
        ("missing", "{}", "answered 404"),
        ("tiny", '{"prompt": [5], "max_tokens": 1}', "1 of 4 tokens"),
    ],
)
def test_bench_fails_rather_than_report_less_work(server, model, extra, message):
    with pytest.raises(SystemExit, match=message):
        main(["bench", server.url, model, "--extra", extra])

import os
import shutil

import pytest

from npu_server import cli
from tests.support.encoders import save_model
from tests.support.servers import serve_in_process

CLEAN = """\
max-num-seqs: 4
models:
  - org/first
  - model: org/second
    name: "no"
    quantization: int8
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The settings that the command would serve with."""

    def load(content, *flags):
        path, served = tmp_path / "serve.yaml", []
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        monkeypatch.setattr(cli.commands, "serve", served.append)
        cli.main(["serve", "--config", str(path), *flags])
        return served[0]

    return load


def test_models_have_their_own_names_and_settings(tiny, tmp_path):
    shutil.copytree(tiny, tmp_path / "chat")
    save_model(tmp_path / "bert", "bert")
    (tmp_path / "serve.yaml").write_text(
        "max_model_len: 200\nmodels:\n- ./chat\n"
        "- {model: ./bert, name: 1.10, max_model_len: 16, auto_truncate: true}\n"
    )
    env = os.environ | {"NPUSERVE_CONFIG": str(tmp_path / "serve.yaml")}
    with serve_in_process(tmp_path / "log", env=env) as server:
        lengths = {model.id: model.max_model_len for model in server.sdk.models.list()}
        assert lengths == {"./chat": 200, "1.10": 16}
        assert server.sdk.embeddings.create(model="1.10", input="a " * 99).usage.prompt_tokens == 16


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace('"no"', "no  # A name, not a boolean."),
        CLEAN.replace("max-num-seqs", "max_num_seqs") + "threads:\n",
        '{"max_num_seqs": 4, "threads": null, "models": '
        '["org/first", {"model": "org/second", "name": "no", "quantization": "int8"}]}',
    ],
)
def test_a_file_as_people_save_it(load, content):
    assert load(content) == load(CLEAN)
    assert [entry.name for entry in load(content).models] == ["org/first", "no"]


def test_one_model_needs_no_list_and_may_opt_out_of_quantization(load):
    settings = load("quantization: int8\nmodels: {model: a, quantization: none}\n")
    assert settings.own_settings(*settings.models)["quantization"] is None


def test_a_flag_overrides_a_variable_and_that_the_file(load, monkeypatch):
    assert load(CLEAN).max_num_seqs == 4
    monkeypatch.setenv("NPUSERVE_MAX_NUM_SEQS", "5")
    assert load(CLEAN).max_num_seqs == 5
    assert load(CLEAN, "--max-num-seqs", "6").max_num_seqs == 6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("models: [a\n", "line 2"),
        ("- a\n", "keys such as `models:`"),
        ("prot: 80\n", "unknown key 'prot'"),
        ("no-enable-prefix-caching: true\n", "`enable-prefix-caching: false`"),
        ("port: 1\nport: 2\n", "set twice, at line 2"),
        ("port: eighty\n", "port is 'eighty'"),
        ("models:\n- {model: a, port: 1}\n", "models.0.port"),
        ("models: &a [a]\nserved_model_name: *a\n", "aliases are not supported"),
        ("# Modèles\nport: 1\n".encode("cp1252"), "not UTF-8 text, at position 5"),
        ("port: 1\x07\n", "special characters"),
        pytest.param("models: " + "[" * 5000, "Cannot read", id="nested"),
        pytest.param("#" * 2**21, "larger than 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_one_line_that_says_why(load, content, message):
    with pytest.raises(SystemExit, match=message) as stop:
        load(content)
    assert "\n" not in str(stop.value)

"""--chat-template and --generation-config"""

import json

import pytest

from npu_engine import Engine, LoadError, ModelConfig, SamplingParams
from npu_engine.pipelines.generate.recommended import recommended_sampling
from npu_engine.text.chat.template_file import with_template_file
from npu_server.settings import StartupError
from npu_server.settings.sources import gather_settings
from npu_server.startup import model_configs
from tests.support import tokenizers
from tests.support.checkpoints import save_checkpoint
from tests.support.servers import serve_in_thread
from tests.text.families import text_model
from tests.text.own_forms import FORMS
from tests.text.test_structured import HELLO
from tests.text.test_tools import TOOLS, calls_of, prompt_of


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One checkpoint, served as it is and with both settings, from a config file."""
    folder = tmp_path_factory.mktemp("settings")
    save_checkpoint(folder / "model", num_hidden_layers=1, max_position_embeddings=1024)
    recommended = {"temperature": 0.5, "top_k": 1, "eos_token_id": tokenizers.EOS}
    (folder / "model" / "generation_config.json").write_text(json.dumps(recommended))
    (folder / "xml.jinja").write_text("Mine. " + FORMS["xml"][0], encoding="utf-8-sig")
    (folder / "serve.yaml").write_text(
        "max-num-seqs: 2\nchat-template: ./xml.jinja\nmodels:\n"
        "- {model: ./model, name: own, chat-template: none}\n"
        "- {model: ./model, name: changed, generation-config: auto}\n"
    )
    configs = model_configs(gather_settings({"config": folder / "serve.yaml"}))
    with Engine(*configs) as engine, serve_in_thread(engine) as server:
        yield server


def test_a_template_file_gives_the_prompt_and_the_form_of_calls(server):
    assert prompt_of(server, "changed", messages=HELLO).startswith("Mine. user: ")
    assert prompt_of(server, "own", messages=HELLO).startswith("<s>user: ")
    named = {"type": "function", "function": {"name": "paint"}}
    (choice,) = server.sdk.chat.completions.create(
        model="changed",
        messages=HELLO,
        tools=TOOLS,
        tool_choice=named,
        extra_body={"return_token_ids": True},
    ).choices
    assert "<function=paint>" in server.engine.model("own").tokenizer.decode(choice.token_ids)
    assert calls_of(choice.message)[0][1] in ('{"colour": "rot"}', '{"colour": "grün"}')


def test_recommended_sampling_fills_only_unset_fields(server):
    def answers(model, **fields):
        body = {"model": model, "prompt": "the", "n": 4, "seed": 0, "max_tokens": 6, **fields}
        choices = server.http.post("/v1/completions", json=body).json()["choices"]
        return [each["text"] for each in choices]

    assert answers("changed") == answers("own", temperature=0) != answers("own")
    assert answers("changed", temperature=1, top_k=0) == answers("own")
    for model, temperature in (("changed", 0.5), ("own", 1)):
        reply = server.sdk.responses.create(model=model, input="Hi.", max_output_tokens=1)
        assert reply.temperature == temperature
    params = server.engine.model("changed").request([3], SamplingParams(temperature=1.0)).params
    assert (params.temperature, params.top_k) == (1, 1)


def test_a_checkpoint_that_does_not_sample_is_greedy():
    assert recommended_sampling({"do_sample": False, "temperature": 0.7}) == {"temperature": 0}


@pytest.mark.parametrize("stated", [{"top_p": 2}, {"temperature": "0.5"}, {"top_k": 1.5}])
def test_a_bad_recommendation_is_named(stated):
    with pytest.raises(ValueError, match=next(iter(stated))):
        recommended_sampling(stated)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b" \n", "it is empty"),
        (b"\xff\xfe", "not UTF-8"),
        (b'{"chat_template": "{{ messages }}"}', "it is JSON"),
        (b"{{ messages }}\n{% endfor %}", "line 2 is not Jinja"),
        (b"{{ raise_exception('Never.') }}", "fails on a user's message: Never"),
        (b"Some notes.", "does not show a user's message"),
    ],
)
def test_a_bad_template_file_gets_one_line(tmp_path, content, cause):
    tokenizer = text_model(tmp_path, tokenizers.byte_level()).tokenizer
    if content:
        (tmp_path / "mine.jinja").write_bytes(content)
    with pytest.raises(LoadError, match=rf"^Cannot use --chat-template \S+: .*{cause}.*\.\Z"):
        with_template_file(tokenizer, tmp_path / "mine.jinja")


def test_bad_settings_fail_before_any_model_is_read(tmp_path, monkeypatch):
    with pytest.raises(LoadError, match="--generation-config must be one of"):
        ModelConfig("model", generation_config="folder")
    monkeypatch.setenv("NPUSERVE_CHAT_TEMPLATE", str(tmp_path))
    with pytest.raises(StartupError, match=r"NPUSERVE_CHAT_TEMPLATE .* not point to a file"):
        gather_settings({})

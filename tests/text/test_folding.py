"""No message is lost. Each template here has one habit of a published one."""

import pytest

from npu_engine import InvalidRequestError, Tool, ToolUse
from tests.support import tokenizers
from tests.text.families import FAMILIES, text_model
from tests.text.test_tools import prompt_of

ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant"}
CALL = {"id": "call00001", "function": {"name": "f", "arguments": "{}"}}


def showing(condition="true", check=""):
    return (
        "{% for m in messages %}" + check + "{% if " + condition + " %}"
        "{{ m.role[0] }}:{{ m.content }};{% endif %}{% endfor %}"
    )


def refusing(condition):
    return "{% if " + condition + " %}{{ raise_exception('Refused.') }}{% endif %}"


TAKES_TURNS = refusing("(m.role == 'user') != (loop.index0 % 2 == 0)")
TEMPLATES = {
    "chatml": showing(),
    "gpt-oss": showing("loop.first or m.role not in ('system', 'developer')"),
    "gemma-2": showing(check=TAKES_TURNS),
    "phi-3": showing("m.role != 'system'"),
    "nemo": showing("m.role != 'system' or (loop.first and messages[-1].role == 'user')"),
    "deepseek": showing("m.role != 'system' or loop.nextitem.role != 'system'"),
}


def model_with(folder, template):
    tokenizer = tokenizers.byte_level()
    tokenizer.chat_template = template
    return text_model(folder, tokenizer)


def chat(roles):
    """Each message says its index."""
    return [{"role": ROLES[role], "content": str(at)} for at, role in enumerate(roles)]


@pytest.mark.parametrize(
    ("template", "roles", "expected"),
    [
        ("chatml", "ssuusa", "s:0;s:1;u:2;u:3;s:4;a:5;"),
        ("gpt-oss", "du", "d:0;u:1;"),
        ("gpt-oss", "ssu", "s:0+1;u:2;"),
        ("gpt-oss", "suadu", "s:0;u:1;a:2;u:3+4;"),
        ("gemma-2", "suau", "u:0+1;a:2;u:3;"),
        ("gemma-2", "usu", "u:0+1+2;"),
        ("gemma-2", "uuaau", "u:0+1;a:2+3;u:4;"),
        ("gemma-2", "au", "u: ;a:0;u:1;"),
        ("phi-3", "su", "u:0+1;"),
        ("nemo", "su", "s:0;u:1;"),
        ("nemo", "sua", "u:0+1;a:2;"),
        ("deepseek", "ssu", "s:0+1;u:2;"),
    ],
)
def test_a_chat_changes_only_as_far_as_its_template_needs(tmp_path, template, roles, expected):
    model = model_with(tmp_path, TEMPLATES[template])
    prompt = model.conversation(chat(roles))
    assert model.tokenizer.decode(prompt.tokens) == expected.replace("+", "\n\n")
    assert model.encode_chat(chat(roles)) == prompt.tokens


def test_a_message_is_missed_even_if_another_has_its_text(tmp_path):
    messages = [message | {"content": "same"} for message in chat("ssu")]
    prompt = model_with(tmp_path, TEMPLATES["gpt-oss"]).conversation(messages)
    assert prompt.text.count("same") == 3


def test_what_has_no_place_is_refused(tmp_path):
    with pytest.raises(InvalidRequestError, match="leave out the assistant's content"):
        model_with(tmp_path, showing("m.role == 'user'")).conversation(chat("uau"))


def test_a_late_system_message_through_the_server(server):
    prompt = prompt_of(server, "plain", messages=chat("uasu"))
    assert prompt == "<s>user: 0<|end|>assistant: 1<|end|>user: 2\n\n3<|end|>assistant:"


def test_a_user_may_speak_straight_after_a_result(tmp_path):
    """Mistral's templates count neither calls nor results as turns."""
    turns = "messages | selectattr('role', 'ne', 'tool') | rejectattr('tool_calls')"
    check = "{% for m in " + turns + " %}" + TAKES_TURNS + "{% endfor %}"
    model = model_with(tmp_path, check + FAMILIES["mistral-tags"][0])
    question, later = chat("uu")
    call = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    result = {"role": "tool", "tool_call_id": CALL["id"], "content": "done"}
    prompt = model.conversation([question, call, result, later])
    assert "[ARGS]{}<|end|>tool: done<|end|>assistant:  <|end|>user: 1" in prompt.text


def test_calls_that_are_shown_only_with_tools_are_not_lost(tmp_path):
    model = model_with(tmp_path, {"default": showing(), "tool_use": FAMILIES["hermes"][0]})
    call = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    assert '{"name": "f"' in model.conversation([*chat("u"), call]).text


def test_tools_that_are_shown_only_to_a_user_are_not_lost(tmp_path):
    template = FAMILIES["mistral-tags"][0].replace(
        "if tools", "if tools and messages[0].role == 'user'"
    )
    prompt = model_with(tmp_path, template).conversation(chat("s"), ToolUse([Tool("the_tool")]))
    assert "the_tool" in prompt.text


@pytest.mark.parametrize(
    ("family", "schema", "shown"),
    [
        ("harmony", {"type": "integer", "enum": [1, 2], "default": 1}, "default: 1;"),
        ("harmony", {"oneOf": [{"type": "null"}], "default": None}, "default: null;"),
        ("hermes", {"default": 1}, '{"key": {"default": 1}}'),
    ],
)
def test_a_schema_that_the_template_would_fail_on(tmp_path, family, schema, shown):
    defaults = (
        "{% for tool in tools or [] %}{% set key = tool.function.parameters.properties.key %}"
        "{{ 'default: ' + key.get('default', '') }};{% endfor %}"
    )
    model = model_with(tmp_path, defaults + FAMILIES[family][0])
    tool = Tool("f", parameters={"properties": {"key": schema}})
    assert shown in model.conversation(chat("u"), ToolUse([tool])).text


def test_gpt_oss_is_shown_the_thinking_that_led_to_a_call(tmp_path):
    model = model_with(tmp_path, FAMILIES["harmony"][0] + "{{ messages[1].thinking }}")
    call = {"role": "assistant", "content": "", "reasoning_content": "hm", "tool_calls": [CALL]}
    assert model.conversation([*chat("u"), call]).text.endswith("hm")

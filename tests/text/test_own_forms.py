import json
from functools import cache

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_engine import InvalidRequestError, Tool, ToolUse
from npu_engine.text.chat import forms
from npu_engine.text.chat.reader import ReplyFormat
from tests.text.own_forms import (
    CALL_BEGIN,
    CALL_END,
    CALLS_BEGIN,
    CALLS_END,
    SEP,
    Q,
    at_random,
    model_of,
    parsed,
    scripted,
)
from tests.text.schemas import closed
from tests.text.test_reader import read

HELLO = [{"role": "user", "content": "Hello."}]
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SCHEMA = {
    "type": "object",
    "properties": {
        "code": STRING,
        "count": INTEGER,
        "day": {"type": "string", "format": "date"},
        "fast": {"type": "boolean"},
        "more": True,
        "note": {"anyOf": [STRING, {"type": "null"}]},
        "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}},
        "size": {"type": ["string", "number"], "minimum": 5},
        "unit": {"$ref": "#/$defs/unit"},
    },
    "required": ["count"],
    "$defs": {"row": closed(id=STRING), "unit": {"type": "string", "enum": ["1", "grün"]}},
}
TOOLS = [Tool("save", "Saves it.", SCHEMA), Tool("now")]
SAVED = {
    "code": ' a<"b">\n',
    "count": 7,
    "fast": True,
    "note": None,
    "rows": [{"id": "5"}],
    "unit": "1",
}
JSON = json.dumps(SAVED)
LIST = f'[{{"name": "save", "arguments": {JSON}}}, {{"name": "now", "arguments": {{}}}}]'


def xml(name="save", **values):
    inner = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{inner}</function>\n</tool_call>"


def gemma(arguments, name="save"):
    return f"<|tool_call>call:{name}{{{arguments}}}<tool_call|>"


def python(arguments):
    return f"<|tool_call_start|>[save({arguments})]<|tool_call_end|>"


REPLIES = {
    "xml": xml(**SAVED | {"rows": '[{"id": "5"}]'}) + "\n" + xml("now"),
    "gemma": gemma(
        f'code:{Q} a<"b">\n{Q},count:7,fast:true,note:null,rows:[{{id:{Q}5{Q}}}],unit:{Q}1{Q}'
    )
    + gemma("", "now"),
    "python": python(
        r'code=" a<\"b\">\n", count=7, fast=True, note=None, rows=[{"id": "5"}], '
        "unit='1'), now("
    ),
    "deepseek": (
        f"{CALLS_BEGIN}{CALL_BEGIN}function{SEP}save\n```json\n{JSON}\n```{CALL_END}\n"
        f"{CALL_BEGIN}function{SEP}now\n```json\n{{}}\n```{CALL_END}{CALLS_END}"
    ),
    "deepseek-3.1": (
        f"{CALLS_BEGIN}{CALL_BEGIN}save{SEP}{JSON}{CALL_END}"
        f"{CALL_BEGIN}now{SEP}{{}}{CALL_END}{CALLS_END}"
    ),
    "nemotron": f"<TOOLCALL>{LIST}</TOOLCALL>",
    "granite-3": f"<|tool_call|>{LIST}",
}
SYNTAXES = {"xml": forms.QWEN_XML, "gemma": forms.GEMMA, "python": forms.LFM}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return cache(lambda form: model_of(tmp_path_factory.mktemp(form), form))


@pytest.mark.parametrize("form", REPLIES)
@pytest.mark.parametrize("required", [False, True])
def test_calls_are_read_and_fit_the_grammar(models, form, required):
    chat = models(form).conversation(HELLO, ToolUse(TOOLS, required))
    reply = scripted(models(form), chat, REPLIES[form] if required else f"Yes. {REPLIES[form]}")
    assert parsed(reply) == [("save", SAVED), ("now", {})]
    assert reply.text == ("" if required else "Yes.")


@pytest.mark.parametrize("form", SYNTAXES)
def test_whatever_the_grammar_allows_fits_the_schema(models, form):
    chat = models(form).conversation(HELLO, ToolUse(TOOLS, True, ["save"], parallel=False))
    replies = [at_random(models(form), chat, seed) for seed in range(25)]
    calls = [call for each in replies if each.finish_reason == "stop" for call in parsed(each)]
    for _, arguments in calls:
        jsonschema.validate(arguments, SCHEMA, format_checker=jsonschema.FormatChecker())
    assert len({key for _, arguments in calls for key in arguments}) >= 7


@pytest.mark.parametrize(
    ("form", "loose", "bad"),
    [
        ("xml", xml("other", x=1), xml(count="many")),
        ("gemma", gemma("x:1", "other"), gemma("fast:true")),
        ("python", python("x=1").replace("save", "other"), python('count=1, unit="2"')),
    ],
)
def test_only_strict_tools_are_enforced_in_auto(models, form, loose, bad):
    tools = [Tool("save", "", SCHEMA, strict=True), Tool("other")]
    chat = models(form).conversation(HELLO, ToolUse(tools))
    assert parsed(scripted(models(form), chat, f"Yes. {loose}")) == [("other", {"x": 1})]
    with pytest.raises(InvalidRequestError, match="mid-answer"):
        scripted(models(form), chat, bad)


def expected(form):
    form, tools = SYNTAXES[form], {"save": SCHEMA, "now": {}}
    openers = [each for each in (form.opener, form.bare_head) if each]
    return ReplyFormat(form=form, tools=tools, openers=openers)


TYPED = [
    ("xml", xml(code=12, count="3.0", fast="false"), {"code": "12", "count": 3, "fast": False}),
    ("xml", xml(note=12, size=12, more=[True]), {"note": "12", "size": 12, "more": [True]}),
    ("xml", xml(count="many", more="NaN", code=""), {"count": "many", "more": "NaN", "code": ""}),
    ("xml", xml(code="a</parameter>\n</parameter>"), {"code": "a</parameter>\n</parameter>"}),
    ("xml", "<function=save><parameter=count>1</parameter></function>", {"count": 1}),
    ("xml", '<tool_call>{"name": "save", "arguments": {"count": 1}}</tool_call>', {"count": 1}),
    ("gemma", gemma(f"code:12, count: {Q}3{Q}"), {"code": "12", "count": 3}),
    ("gemma", gemma(f"rows:[{{id:5}}],more:{Q}\\n}}{Q}"), {"rows": [{"id": "5"}], "more": "\\n}"}),
    ("python", python(r"code='it\'s \d\101\x41\ud83d\ude00',"), {"code": "it's \\dAA😀"}),
    ("python", python('code="""a"b""", note=""'), {"code": 'a"b', "note": ""}),
    ("python", python("more={'a': (1, -.5)}, code=None"), {"more": {"a": [1, -0.5]}, "code": None}),
]


@pytest.mark.parametrize(("form", "text", "arguments"), TYPED)
def test_arguments_get_their_schemas_types(form, text, arguments):
    call, written = read(expected(form), text)
    assert call == ("call", "save")
    assert json.dumps(json.loads(written.text)) == json.dumps(arguments)


MALFORMED = [
    ("xml", "<tool_call>\n<function=save>\n<parameter=count>\n1"),
    ("xml", "<tool_call>\n<function=save>\ncount=1\n</function>\n</tool_call>"),
    ("gemma", gemma(f"code:{Q}open")),
    ("gemma", "<|tool_call>call:save{count:1"),
    ("python", python('"positional"')),
    ("python", python("count=len(x)")),
    ("python", python("code='print('a')'")),
    ("python", python("more=" + "[" * 2000)),
]


@pytest.mark.parametrize(("form", "text"), MALFORMED)
def test_malformed_arguments_are_never_valid_json(form, text):
    _, written = read(expected(form), text)
    with pytest.raises((ValueError, RecursionError)):
        json.loads(written.text)


@pytest.mark.parametrize("form", SYNTAXES)
def test_a_call_to_an_unknown_tool_stays_text(form):
    text = REPLIES[form].replace("save", "other").replace("now", "other")
    assert read(expected(form), text) == [("content", text)]


def test_text_after_the_calls_is_no_call():
    assert read(expected("python"), python("") + "now() is next.")[2:] == [
        ("content", "now() is next.")
    ]


@given(st.sampled_from(list(SYNTAXES)), st.data())
def test_chunks_do_not_matter(form, data):
    whole = [REPLIES[form], *(each[1] for each in TYPED + MALFORMED[:-1] if each[0] == form)]
    cut = st.tuples(st.sampled_from(whole), st.integers(0, 200)).map(lambda c: c[0][: c[1]])
    text = "".join(data.draw(st.lists(cut | st.sampled_from(whole), max_size=4)))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=20)))
    chunks = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert read(expected(form), chunks) == read(expected(form), [text])


def test_strings_stream_before_they_end(models):
    reader = models("xml").conversation(HELLO, ToolUse(TOOLS)).reader(False)
    pieces = reader.read('<tool_call>\n<function=save>\n<parameter=code>\nsay "hi')
    assert pieces == [("call", "save"), ("arguments", r'{"code": "say \"hi')]


@pytest.mark.parametrize("opens", [False, True])
@pytest.mark.parametrize("required", [False, True])
def test_gemmas_thought_channel(models, opens, required):
    chat = models("gemma").conversation(HELLO, ToolUse(TOOLS, required), opens=opens)
    text = ("" if opens else "<|channel>thought\n") + "hm\n<channel|>" + gemma("", "now")
    reply = scripted(models("gemma"), chat, text + ("" if required else "<|tool_response>made up"))
    assert (reply.reasoning, reply.text, parsed(reply)) == ("hm", "", [("now", {})])


@pytest.mark.parametrize(
    ("form", "call"),
    [
        ("xml", xml(code="x")),
        ("gemma", gemma(f"code:{Q}x{Q}")),
        ("python", python('code="x"')),
        ("deepseek", f'{SEP}save\n```json\n{{"code": "x"}}\n```'),
        ("granite-3", '<|tool_call|>[{"name": "save", "arguments": {"code": "x"}}]'),
        ("smollm3", '<tool_call>\n{"name": "save", "arguments": {"code": "x"}}\n</tool_call>'),
    ],
)
def test_the_prompt_has_the_tools_and_past_calls_in_the_models_form(models, form, call):
    def prompt(arguments):
        calls = [{"id": "1", "function": {"name": "save", "arguments": arguments}}]
        messages = [
            *HELLO,
            {"role": "assistant", "content": "", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "1", "content": "Saved."},
        ]
        return models(form).conversation(messages, ToolUse(TOOLS)).text

    text = prompt('{"code": "x"}')
    assert [text.count(each) for each in ("Saves it.", call, "tool: Saved.")] == [1, 1, 1]
    assert "cut off" in prompt('{"code": "cut off')


def test_gemmas_text_beside_a_call_is_a_message_before_it(models):
    calls = [{"id": "1", "function": {"name": "now", "arguments": ""}}]
    messages = [*HELLO, {"role": "assistant", "content": "Wait.", "tool_calls": calls}]
    text = models("gemma").conversation(messages, ToolUse(TOOLS)).text
    assert f"assistant: Wait.<|end|>assistant: {gemma('', 'now')}" in text


def test_a_form_that_cannot_be_read_is_refused(models):
    with pytest.raises(InvalidRequestError, match="form that the server cannot read"):
        models("unknown").conversation(HELLO, ToolUse(TOOLS))
    assert "<tool_call>" in models("unknown").conversation(HELLO, ToolUse(TOOLS, True)).text


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"anyOf": [closed(a=STRING)]}, "anyOf at its top level"),
        (closed(a={"$ref": "#"}), r"outside \$defs"),
        (closed(**{"a=b": STRING}), "called 'a=b'"),
        ({"properties": {"a": {"type": 1}}, "required": 1}, "invalid at"),
        (closed(a={"$ref": "#/$defs/missing"}), "leads nowhere"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(models, schema, cause):
    chat = models("gemma").conversation(HELLO, ToolUse([Tool("f", "", schema)], required=True))
    with pytest.raises(InvalidRequestError, match=cause):
        scripted(models("gemma"), chat, "")

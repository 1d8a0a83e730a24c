import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_engine.pipelines.results import merge_pieces
from npu_engine.text.chat.forms import CALL_MARKERS, HARMONY_MARKERS, OPENERS, THINKING
from npu_engine.text.chat.reader import ReplyFormat, ReplyReader

TOOLS = {"tools": {"add": {}, "now": {}}, "openers": OPENERS, "bare_calls": True}
TAGGED, HARMONY = ReplyFormat(thinking=THINKING[0], **TOOLS), ReplyFormat(harmony=True, **TOOLS)
ADD = [("call", "add"), ("arguments", '{"a": "}"}')]
NOW = [("call", "now"), ("arguments", "{}")]
HERMES_ADD = '<tool_call>\n{"name": "add", "arguments": {"a": "}"}}\n</tool_call>'

REPLIES = [
    (TAGGED, " a < b <tool ", [("content", " a < b <tool ")]),
    (TAGGED, "<think>\nhm\n</think>\n\nYes.", [("reasoning", "hm"), ("content", "Yes.")]),
    (TAGGED, "<think>cut off </thi", [("reasoning", "cut off </thi")]),
    (TAGGED, "Say <think>x</think>", [("content", "Say <think>x</think>")]),
    (TAGGED, f"Sure.\n{HERMES_ADD}\n{HERMES_ADD}", [("content", "Sure."), *ADD, *ADD]),
    (TAGGED, f"<think>{HERMES_ADD}</think>", [("reasoning", HERMES_ADD)]),
    (TAGGED, '<tool_call>{"arguments": {"a": "}"}, "name": "add"}</tool_call>', ADD),
    (TAGGED, r'<tool_call>{"name": "add", "arguments": "{\"a\": \"}\"}"}', ADD),
    (TAGGED, '<tool_call>{"name": "now"}</tool_call>', NOW),
    (TAGGED, '<tool_call>{"name": "add", "arguments": {"a', [ADD[0], ("arguments", '{"a')]),
    (
        TAGGED,
        '{"name": "add", "parameters": {"a": "}"}}; {"name": "now", "parameters": {}}',
        ADD + NOW,
    ),
    (TAGGED, '<|python_tag|>{"type": "function", "name": "now", "parameters": {}}', NOW),
    (
        TAGGED,
        '[TOOL_CALLS] [{"name": "add", "arguments": {"a": "}"}, "id": "x"}, '
        '{"name": "now", "arguments": {}}]',
        ADD + NOW,
    ),
    (TAGGED, '[TOOL_CALLS]add[ARGS]{"a": "}"}[TOOL_CALLS]now[CALL_ID]x1[ARGS]{}', ADD + NOW),
    (
        HARMONY,
        "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
        [("reasoning", "hm"), ("content", "Yes.")],
    ),
    (HARMONY, '<|channel|>commentary to=functions.add json<|message|>{"a": "}"}<|call|>', ADD),
    (HARMONY, " to=functions.now<|channel|>commentary json<|message|>{}", NOW),
]

FRAGMENTS = [
    *CALL_MARKERS,
    *HARMONY_MARKERS,
    *("<think>", "</think>", "analysis", "final", " to=functions.add", "add", "é", " ", "\n"),
    *('{"name": "add", "arguments": ', '{"name": "now"', '"parameters":', *'{}[]",;:\\<'),
]


def read(expected, chunks):
    reader = ReplyReader(expected)
    pieces = [piece for chunk in chunks for piece in reader.read(chunk)]
    return merge_pieces(pieces + reader.read("", last=True))


@pytest.mark.parametrize(("expected", "text", "pieces"), REPLIES)
def test_each_familys_form(expected, text, pieces):
    assert read(expected, [text]) == pieces
    assert read(expected, text) == pieces


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "unknown", "arguments": {}}</tool_call>',
        "<tool_call>add(1, 2)</tool_call>",
        '<tool_call>{"na',
        '{"name": "add"}',
        '{"answer": 4}',
        "[1, 2]",
        "[TOOL_CALLS]add and more",
    ],
)
def test_what_is_no_call_stays_text(text):
    assert read(TAGGED, text) == [("content", text)]


@given(
    st.sampled_from([TAGGED, HARMONY, ReplyFormat(parallel=False, **TOOLS)]),
    st.lists(st.sampled_from(FRAGMENTS + [text for _, text, _ in REPLIES]), max_size=12),
    st.data(),
)
def test_chunks_do_not_matter(expected, fragments, data):
    text = "".join(fragments)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=20)))
    chunks = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert read(expected, chunks) == read(expected, [text]) == read(expected, text)

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_engine.scheduling.drafts import NgramIndex
from npu_engine.text.text_stream import TextStream
from npu_engine.text.tokenizer import Tokenizer
from npu_engine.weights.checkpoint import Checkpoint
from npu_engine.weights.model_files import ModelFiles
from tests.support import tokenizers

LETTERS = "abé語🙂"


@given(
    text=st.text(LETTERS, max_size=30),
    stops=st.lists(st.text(LETTERS, min_size=1, max_size=4), max_size=6),
    cuts=st.sets(st.integers(0, 120)),
    include=st.booleans(),
)
def test_text_ends_at_the_first_stop_however_it_is_cut(text, stops, cuts, include):
    expected = text
    for end in range(len(text) + 1):
        if ended := [stop for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end if include else end - max(map(len, ended))]
            break

    stream, data, sent = TextStream(stops, include), text.encode(), ""
    edges = [0, *sorted(cuts), 120]
    for start, end in pairwise(edges):
        if not stream.stopped:
            sent += stream.push(data[start:end])
    assert sent + stream.flush() == expected


def test_text_is_held_only_while_it_could_begin_a_stop():
    stream = TextStream(["END"])
    assert [stream.push(piece) for piece in (b"the E", b"N", b"E", b"X")] == [
        "the ",
        "",
        "EN",
        "EX",
    ]


@pytest.fixture(scope="module", params=[tokenizers.byte_level, tokenizers.sentencepiece])
def tokenizer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    original = request.param()
    original.backend_tokenizer.enable_truncation(4)  # As some published files are saved.
    original.save_pretrained(folder)
    (folder / "config.json").write_text('{"model_type": "llama"}')
    checkpoint = Checkpoint(ModelFiles(str(folder)))
    return Tokenizer(checkpoint, checkpoint.config())


@given(text=st.text(st.characters(codec="utf-8", exclude_characters="▁")))
def test_token_bytes_spell_the_text(tokenizer, text):
    tokens = tokenizer.encode(f"the {text}", add_special_tokens=False).ids
    spelled = b"".join(map(tokenizer.token_bytes, tokens)).decode()
    assert spelled.removeprefix(" ") == tokenizer.decode(tokens) == f"the {text}"


def test_drafts_follow_the_longest_earlier_match():
    tokens = [1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 3, 4, 5, 99, 1, 2, 3, 4, 5]
    assert NgramIndex().propose(tokens, limit=9) == [6, 7, 8, 9]
    assert NgramIndex().propose(tokens, limit=1) == [6]
    assert NgramIndex().propose([*tokens, 42], limit=9) == []

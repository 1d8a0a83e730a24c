"""Bodies and replies are handled in pieces, and must come out as if they were not."""

import json

import numpy as np
import pytest
from fastapi import HTTPException
from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import to_json

from npu_server.http import json_bodies, json_replies
from npu_server.http.json_bodies import count_values, parse_body
from npu_server.http.json_replies import render_json

TEXTS = st.text('[]{}"\\,: aé😀', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(TEXTS, inner, max_size=4),
)


def inside(value):
    return [*value, *value.values()] if isinstance(value, dict) else value


def depth(value):
    is_nested = isinstance(value, list | dict)
    return 1 + max(map(depth, inside(value)), default=0) if is_nested else 0


def count(value):
    return 1 + (sum(map(count, inside(value))) if isinstance(value, list | dict) else 0)


@given(VALUES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_a_body_is_read_as_json_reads_it(value, encoding, escapes):
    body = json.dumps([value], ensure_ascii=escapes).encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_bodies, "_VALUES_AT_ONCE", 3)
        assert parse_body(body, depth([value])) == [value]
    with pytest.raises(HTTPException, match="nested"):
        parse_body(body, depth([value]) - 1)


@given(VALUES)
def test_no_value_goes_uncounted(value):
    assert 1 + count_values(json.dumps(value).encode()) >= count(value)


@given(st.dictionaries(TEXTS, VALUES), st.integers(1, 9))
def test_a_reply_is_the_same_in_pieces(reply, at_once):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_replies, "_VALUES_AT_ONCE", at_once)
        assert render_json(reply) == to_json(reply)


@pytest.mark.parametrize("shape", [(0,), (3,), (50_000,), (3, 30_000), (900, 7, 11)])
def test_no_piece_of_a_reply_is_large(monkeypatch, shape):
    array, sizes = np.random.default_rng(0).random(shape, np.float32), []

    def measuring(value, **options):
        sizes.append(len(piece := to_json(value, **options)))
        return piece

    def reply(values):
        return {
            "data": [{"values": values}, {"values": [{"top": [1, 2]}] * 90_000}, {"values": []}]
        }

    monkeypatch.setattr(json_replies, "to_json", measuring)
    assert render_json(reply(array)) == to_json(reply(array.tolist()))
    assert max(sizes) < 500_000

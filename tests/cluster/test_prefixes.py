import json

import pytest

from npu_server.cluster.prefixes import PrefixIndex, prefix_keys


def keys(*texts, **fields):
    messages = [{"role": "user", "content": text * 100} for text in texts]
    return prefix_keys(json.dumps({"messages": messages, **fields}).encode(), ["adapter"])


def test_a_later_turn_extends_the_keys_of_an_earlier_one():
    first, second = keys("system", "hello"), keys("system", "hello", "answer", "more")
    assert second[: len(first)] == first
    assert len(second) > len(first) > 0


def test_what_splits_the_cache_splits_the_keys():
    variants = [keys("hello"), keys("hello", model="b"), keys("hello", cache_salt="s")]
    assert len({key for each in variants for key in each}) == sum(map(len, variants))
    assert keys("one", model="adapter")[0] == keys("two", model="adapter")[0]
    assert keys("one", model="base")[0] != keys("two", model="base")[0]


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b'{"model": []}', b'{"prompt": "\\ud800"}'])
def test_a_bad_body_has_no_keys(body):
    assert prefix_keys(body, {"adapter": None}) == []


def test_the_longest_match_wins_unless_it_is_overloaded():
    index = PrefixIndex()
    index.record(keys("system", "first"), "a")
    index.record(keys("system", "second"), "b")
    later = keys("system", "second", "more")
    assert index.rank(later, {"a": 0, "b": 2, "c": 0}) == ["b", "a", "c"]
    assert index.rank(later, {"a": 10, "b": 17, "c": 10}) == ["b", "a", "c"]
    assert index.rank(later, {"a": 1, "b": 3, "c": 0}) == ["a", "c", "b"]
    assert index.rank(keys("system", "third"), {"a": 2, "b": 1, "c": 0}) == ["b", "a", "c"]
    assert index.rank([], {"a": 2, "b": 1}) == ["b", "a"]

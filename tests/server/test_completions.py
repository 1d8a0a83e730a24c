import pytest

from tests.support.oracle import random_prompt
from tests.support.tokenizers import BOS, END_OF_TURN, EOS

PATH = "/v1/completions"


@pytest.fixture
def complete(server):
    def complete(prompt="hello world", model="tiny", **fields):
        extra = {"seed": 1, "ignore_eos": True, "return_token_ids": True} | fields
        return server.sdk.completions.create(model=model, prompt=prompt, extra_body=extra)

    return complete


def ids_of(server, text, model="tiny"):
    return server.engine.model(model).encode(text, add_special_tokens=False)


def test_defaults_and_usage(server, complete):
    reply = complete()
    (choice,) = reply.choices
    assert (len(choice.token_ids), choice.finish_reason, choice.logprobs) == (16, "length", None)
    prompt_tokens = 1 + len(ids_of(server, "hello world"))
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (
        prompt_tokens,
        prompt_tokens + 16,
    )
    assert (reply.object, reply.model) == ("text_completion", "tiny")


def test_every_form_of_prompt_with_n(server, complete):
    texts = ["hello world", "the lazy dog"]
    ids = [[BOS, *ids_of(server, text)] for text in texts]
    singles = [choice.token_ids for text in texts for choice in complete(text, n=3).choices]
    assert len(set(map(tuple, singles))) == 6
    for prompt in (texts, ids):
        reply = complete(prompt, n=3)
        assert [(c.index, c.token_ids) for c in reply.choices] == list(enumerate(singles))
        assert reply.usage.prompt_tokens == sum(map(len, ids))
        assert reply.usage.completion_tokens == 6 * 16
    assert complete(ids[0]).choices[0].token_ids == singles[0]


def test_values_that_ask_for_nothing(complete):
    inert = {
        "logprobs": False,
        "best_of": 2,
        "response_format": {"type": "text", "json_schema": None},
    }
    assert complete(n=2, **inert).choices == complete(n=2).choices


def test_ids_are_taken_as_they_are(complete):
    assert complete([5, 6, 7]).usage.prompt_tokens == 3


def test_without_a_seed_answers_differ(complete):
    assert complete(seed=None).choices[0].token_ids != complete(seed=None).choices[0].token_ids


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}])
def test_each_filter_can_leave_only_the_best_token(complete, narrowing):
    greedy = complete(temperature=0).choices[0].token_ids
    assert complete(**narrowing).choices[0].token_ids == greedy != complete().choices[0].token_ids


def test_cached_tokens_are_reported_and_a_salt_keeps_them_apart(complete):
    prompt = random_prompt(100, seed=11)
    salts = [None, None, "other", "other"]
    usages = [complete(prompt, cache_salt=salt).usage for salt in salts]
    assert [usage.prompt_tokens_details.cached_tokens for usage in usages] == [0, 96, 0, 96]


@pytest.mark.parametrize("max_tokens", [0, 1])
@pytest.mark.parametrize("length", [1, 2, 128, 129, 200])
def test_scoring_a_prompt_as_lm_evaluation_harness_does(complete, max_tokens, length):
    prompt = random_prompt(length)
    options = {"echo": True, "logprobs": 1, "max_tokens": max_tokens, "temperature": 0}
    first, cached = (complete(prompt, **options).choices[0].logprobs for _ in range(2))
    assert first == cached
    for column in (first.tokens, first.token_logprobs, first.top_logprobs, first.text_offset):
        assert len(column) == length + max_tokens
    assert first.token_logprobs[0] is first.top_logprobs[0] is None
    best = [max(top.values()) for top in first.top_logprobs[1:]]
    assert all(ours <= top for ours, top in zip(first.token_logprobs[1:], best, strict=True))
    if max_tokens:
        assert first.token_logprobs[-1] == best[-1]


def test_max_tokens_zero(complete):
    (choice,) = complete(max_tokens=0).choices
    assert (choice.text, choice.token_ids, choice.finish_reason) == ("", [], "length")


def test_logprobs_ignore_temperature_bias_and_filters(complete):
    plain = complete(max_tokens=1, logprobs=5, temperature=0).choices[0].logprobs
    bent = complete(max_tokens=1, logprobs=5, temperature=2, top_k=2, logit_bias={"70": 100})
    assert bent.choices[0].token_ids == [70]
    assert plain.top_logprobs[0].items() <= bent.choices[0].logprobs.top_logprobs[0].items()
    assert bent.choices[0].logprobs.token_logprobs[0] < plain.token_logprobs[0]


@pytest.mark.parametrize("model", ["tiny", "org/pieces"])
@pytest.mark.parametrize("as_ids", [False, True])
def test_offsets_point_at_the_tokens(server, complete, model, as_ids):
    text = "the lazy dog sleeps"
    prompt = ids_of(server, text, model) if as_ids else text
    word = ids_of(server, "hello the", model)[-1]
    options = {"echo": True, "logprobs": 0, "max_tokens": 2, "logit_bias": {word: 100}}
    (choice,) = complete(prompt, model, **options).choices
    assert choice.text.lstrip() == text + " the the"
    for token, offset in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True):
        assert token == "<s>" or choice.text[offset:].lstrip().startswith(token.lstrip())


def test_a_sentencepiece_model_keeps_its_leading_space(server, complete):
    (word,) = ids_of(server, "the", "org/pieces")
    assert (
        complete(model="org/pieces", max_tokens=1, logit_bias={word: 100}).choices[0].text == " the"
    )


@pytest.mark.parametrize("end", [EOS, END_OF_TURN], ids=["tokenizer", "generation_config"])
def test_end_tokens(complete, end):
    options = {"logit_bias": {end: 100}, "logprobs": 0}
    (stopped,) = complete(ignore_eos=False, **options).choices
    assert (stopped.text, stopped.token_ids, stopped.finish_reason) == ("", [end], "stop")
    assert len(stopped.logprobs.tokens) == 1
    assert complete(ignore_eos=True, **options).choices[0].token_ids == [end] * 16
    late = complete(ignore_eos=False, min_tokens=5, **options).choices[0].token_ids
    assert (len(late), late.index(end)) == (6, 5)


def test_special_tokens_are_shown_on_request(complete):
    options = {"logit_bias": {BOS: 100}, "max_tokens": 2}
    assert complete(**options).choices[0].text == ""
    assert complete(skip_special_tokens=False, **options).choices[0].text == "<s><s>"


def test_stop_token_ids(complete):
    tokens = complete().choices[0].token_ids
    (choice,) = complete(stop_token_ids=[tokens[4]]).choices
    assert choice.token_ids == tokens[: tokens.index(tokens[4]) + 1]
    assert choice.finish_reason == "stop"


def test_a_stop_string_that_spans_tokens_never_leaks(server, complete):
    (word,) = ids_of(server, " the")
    fields = {"logit_bias": {word: 100}, "stop": ["1", "2", "3", "4", "5", "he the t"]}
    (choice,) = complete(**fields).choices
    assert (choice.text, len(choice.token_ids), choice.finish_reason) == (" t", 3, "stop")
    events = server.events(PATH, prompt="hello", **fields)
    assert [event["choices"][0]["text"] for event in events] == [" t", "", ""]
    assert complete(include_stop_str_in_output=True, **fields).choices[0].text == " the the t"
    assert complete(max_tokens=2, **fields).choices[0].text == " the the"
    assert len(complete(min_tokens=5, **fields).choices[0].token_ids) == 5


@pytest.mark.parametrize("model", ["tiny", "org/pieces"])
def test_a_joined_stream_equals_the_whole_answer(server, model):
    body = {"model": model, "prompt": ["héllo 語", "dog"], "n": 2, "seed": 4, "max_tokens": 200}
    body |= {"echo": True, "logprobs": 2, "return_token_ids": True}
    whole = server.http.post(PATH, json=body).json()
    *events, last = server.events(PATH, **body, stream_options={"include_usage": True})
    assert (last["choices"], last["usage"]) == ([], whole["usage"])
    assert len({(event["id"], event["created"]) for event in [*events, last]}) == 1
    for choice in whole["choices"]:
        parts = [c for event in events for c in event["choices"] if c["index"] == choice["index"]]
        assert "".join(part["text"] for part in parts) == choice["text"]
        assert [token for part in parts for token in part["token_ids"]] == choice["token_ids"]
        for name, column in choice["logprobs"].items():
            assert [item for part in parts for item in part["logprobs"][name]] == column
        reasons = [part["finish_reason"] for part in parts]
        assert reasons == [None] * (len(parts) - 1) + [choice["finish_reason"]]

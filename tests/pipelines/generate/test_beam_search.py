"""Beam search against transformers', in float32, where the two must choose the same tokens."""

from dataclasses import replace

import openai
import pytest
import torch
import transformers

from npu_engine import Engine, InvalidRequestError, LoadError, ModelConfig, SamplingParams
from npu_engine.runtime import job
from tests.support import tokenizers
from tests.support.batches import run_together
from tests.support.checkpoints import edit_json, save_checkpoint
from tests.support.encoders import answer_logprobs, save_model
from tests.support.families import save_family
from tests.support.oracle import load_oracle, random_prompt
from tests.support.servers import serve_in_thread

AUTO = "AutoModelForSeq2SeqLM"
# A random model seldom picks any one token, so answers end early only if many tokens end them.
ENDS = [tokenizers.EOS, *range(100, 130)]
SETTINGS = [
    {"num_beams": 2},
    {"num_beams": 5, "length_penalty": 2.0, "early_stopping": True},
    {"num_beams": 4, "length_penalty": 0.5, "early_stopping": "never"},
    {"num_beams": 3, "length_penalty": -1.0},
    {"num_beams": 4, "no_repeat_ngram_size": 2, "min_new_tokens": 20},
    {"num_beams": 4, "repetition_penalty": 2.5},
    {"num_beams": 1, "no_repeat_ngram_size": 1, "min_new_tokens": 30},
]
# As facebook/bart-large-cnn has it, but shorter.
SUMMARIES = {
    "num_beams": 4,
    "length_penalty": 2.0,
    "early_stopping": True,
    "no_repeat_ngram_size": 3,
    "min_length": 12,
    "max_length": 19,
    "forced_bos_token_id": 7,
    "forced_eos_token_id": tokenizers.EOS,
    "eos_token_id": ENDS[:8],
}


def load_seq2seq(folder):
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32)


def searched(oracle, prompt, ends=ENDS, **settings):
    """Each answer's new tokens, up to and with its end token."""
    given = torch.tensor([prompt])
    rows = oracle.generate(given, attention_mask=torch.ones_like(given), **settings).tolist()
    answers = [row[1 if oracle.config.is_encoder_decoder else len(prompt) :] for row in rows]
    stops = [next((i + 1 for i, t in enumerate(each) if t in ends), None) for each in answers]
    return [answer[:stop] for answer, stop in zip(answers, stops, strict=True)]


def as_params(settings, **more):
    fields = {name.replace("_new_", "_"): value for name, value in settings.items()}
    return SamplingParams(temperature=0, **fields, **more)


@pytest.fixture(scope="module", params=["bart", "t5"])
def seq2seq(request, tmp_path_factory):
    # transformers cannot generate with a T5 whose decoder is the deeper half.
    depth = {"num_layers": 3} if request.param == "t5" else {}
    return save_model(tmp_path_factory.mktemp(request.param), request.param, AUTO, **depth)


def test_the_tokens_are_transformers_alone_and_in_a_preempted_crowd(seq2seq, monkeypatch):
    monkeypatch.setattr(job, "TURN_SECONDS", 0)  # So that no clock decides who is preempted.
    oracle, cases = load_seq2seq(seq2seq), []
    for seed in range(3 * len(SETTINGS)):
        prompt, ends = random_prompt(5 + 9 * seed, seed), ENDS[: 1 + seed % 3 * 15]
        settings = SETTINGS[seed % len(SETTINGS)] | {"max_new_tokens": 70}
        (theirs,) = searched(oracle, prompt, ends, eos_token_id=ends, **settings)
        cases.append((prompt, as_params(settings, stop_token_ids=ends), theirs))
    assert len({len(theirs) for *_, theirs in cases}) > 5
    limits = {"max_num_seqs": 12, "block_size": 16, "num_kv_blocks": 25, "max_model_len": 200}
    with Engine(ModelConfig(seq2seq, name="m", dtype="float32", **limits)) as engine:
        for prompt, params, theirs in cases:
            assert engine.generate(prompt, params).token_ids == theirs
        # These two go first and grow to 24 blocks, so the searches beside them must give way.
        squeeze = [([5], as_params({"max_tokens": 190}, ignore_eos=True))] * 2
        for first in range(0, len(cases), len(SETTINGS)):
            crowd = squeeze + cases[first:] + cases[:first]
            answers = run_together(engine, [engine.model().request(*case[:2]) for case in crowd])
            assert [each.token_ids for each in answers[2:]] == [theirs for *_, theirs in crowd[2:]]
        stats = engine.stats()["m"]
    assert stats.preemptions > 0
    assert stats.kv_cache_usage == 0


@pytest.mark.parametrize("beams", [4, 1])
def test_auto_follows_the_checkpoint(tmp_path, beams):
    save_model(tmp_path, "bart", AUTO)
    edit_json(tmp_path / "generation_config.json", **SUMMARIES | {"num_beams": beams})
    oracle, reasons = load_seq2seq(tmp_path), set()
    with (
        Engine(ModelConfig(tmp_path, dtype="float32", generation_config="auto")) as engine,
        serve_in_thread(engine) as server,
    ):

        def choice(prompt, **fields):
            body = {"prompt": prompt, "return_token_ids": True, **fields}
            return server.http.post("/v1/completions", json=body).json()["choices"][0]

        for prompt in (random_prompt(30, seed) for seed in range(30)):
            ours = choice(prompt)
            assert [[7, *ours["token_ids"]]] == searched(oracle, prompt, ENDS[:8])
            reasons.add(ours["finish_reason"])
        assert len(choice(prompt, max_tokens=5)["token_ids"]) == 5
        assert len({choice(prompt, temperature=1, seed=n)["text"] for n in range(3)}) == 3
        assert len({choice(prompt, top_p=0.9, seed=n)["text"] for n in range(3)}) == 3
        assert choice(prompt, best_of=beams) == ours
        stopped = choice(prompt, use_beam_search=False, stop_token_ids=[*range(3, 333)])
        assert len(stopped["token_ids"]) == 1
        greedy = choice(prompt, use_beam_search=False)["token_ids"]
        assert [[7, *greedy]] == searched(oracle, prompt, ENDS[:8], num_beams=1)
    assert reasons == {"stop", "length"}


def test_a_checkpoints_beams_must_fit_the_batch(tmp_path):
    save_model(tmp_path, "bart", AUTO)
    edit_json(tmp_path / "generation_config.json", num_beams=4)
    with pytest.raises(LoadError, match="4 beams, so --max-num-seqs"):
        Engine(ModelConfig(tmp_path, generation_config="auto", max_num_seqs=3))


def test_logprobs_are_the_models_own(seq2seq):
    with Engine(ModelConfig(seq2seq, dtype="float32")) as engine:
        params = as_params({"num_beams": 3, "repetition_penalty": 2}, max_tokens=9, logprobs=2)
        answer = engine.generate([5, 6, 7], params)
    theirs = answer_logprobs(seq2seq, [5, 6, 7], answer.token_ids)
    assert [each.logprob for each in answer.logprobs] == pytest.approx(theirs, abs=1e-3)
    assert {len(each.top) for each in answer.logprobs} == {2}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"npu": "atom", "max_num_seqs": 8}),
        ("llama", {"executor": "reference"}),
        ("gemma2", {"block_size": 16, "prefill_chunk_size": 16}),
        ("lfm2", {}),
    ],
)
def test_decoders_with_big_blocks_windows_and_states(tmp_path, family, settings):
    if family == "lfm2":
        save_checkpoint(tmp_path, family, layer_types=["conv", "full_attention"], head_dim=...)
    else:
        save_family(tmp_path, family)
    oracle, prompt, settings = load_oracle(tmp_path), random_prompt(235), settings.copy()
    search = {"num_beams": 4, "max_new_tokens": 45, "min_new_tokens": 45}
    (theirs,) = searched(oracle, prompt, [], **search)
    executor = settings.pop("executor", "native")
    with Engine(ModelConfig(tmp_path, dtype="float32", **settings), executor=executor) as engine:
        for _ in ("cold", "cached"):
            assert engine.generate(prompt, as_params(search)).token_ids == theirs


def test_beams_share_their_prompts_blocks_and_a_larger_search_is_refused(tiny):
    prompt, params = random_prompt(320), as_params({"num_beams": 8}, ignore_eos=True)
    with Engine(ModelConfig(tiny, num_kv_blocks=20, max_num_seqs=8)) as engine:
        assert len(engine.generate(prompt, params).token_ids) == 32
        with pytest.raises(InvalidRequestError, match="8 beams of 32 new tokens, not 33"):
            engine.generate(prompt, replace(params, max_tokens=33))
        with pytest.raises(InvalidRequestError, match="--max-num-seqs is 8"):
            engine.generate(prompt, replace(params, num_beams=9))


@pytest.fixture(scope="module")
def server(tiny):
    with Engine(ModelConfig(tiny, name="m", dtype="float32")) as e, serve_in_thread(e) as server:
        yield server


def complete(server, prompt, extra_body, **fields):
    extra_body = {"use_beam_search": True, "return_token_ids": True, **extra_body}
    return server.sdk.completions.create(model="m", prompt=prompt, extra_body=extra_body, **fields)


def test_the_choices_are_the_best_beams_in_order(server, tiny):
    prompts, oracle, ends = [random_prompt(9, 1), random_prompt(40, 2)], load_oracle(tiny), ENDS
    search = {"num_beams": 5, "num_return_sequences": 3, "max_new_tokens": 16, "eos_token_id": ends}
    theirs = [answer for prompt in prompts for answer in searched(oracle, prompt, **search)]
    reply = complete(server, prompts, {"stop_token_ids": ends}, n=3, best_of=5)
    assert [(each.index, each.token_ids) for each in reply.choices] == list(enumerate(theirs))
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (49, sum(map(len, theirs)))
    chunks = complete(server, prompts, {"stop_token_ids": ends}, n=3, best_of=5, stream=True)
    assert sorted((c.choices[0] for c in chunks), key=lambda c: c.index) == reply.choices


def test_each_choice_has_the_echo_and_its_own_logprobs(server):
    reply = complete(server, "Hello", {}, n=2, max_tokens=4, echo=True, logprobs=1)
    assert all(each.text.startswith("Hello") for each in reply.choices)
    first, second = (each.logprobs.token_logprobs for each in reply.choices)
    assert first[:-4] == second[:-4]
    assert sum(first[-4:]) > sum(second[-4:])


def test_a_stop_string_ends_a_beam_as_an_end_token_would(server):
    letters = {"logit_bias": dict.fromkeys(server.engine.model().encode("xyz", False), 4)}
    (z,) = server.engine.model().encode("z", False)
    by_token = complete(server, "Hello", {"stop_token_ids": [z]}, n=3, **letters)
    by_string = complete(server, "Hello", {}, n=3, stop="z", **letters)
    assert by_string.choices == by_token.choices
    assert "stop" in {each.finish_reason for each in by_string.choices}


@pytest.mark.parametrize(
    ("param", "fields"),
    [
        ("temperature", {"temperature": 0.7}),
        ("top_p", {"top_p": 0.9}),
        ("presence_penalty", {"presence_penalty": 1}),
        ("structured_outputs", {"structured_outputs": {"regex": "a+"}}),
        ("n", {"n": 3, "num_beams": 2}),
        ("n", {"n": 17}),
        ("best_of", {"best_of": 3, "num_beams": 2}),
        ("use_beam_search", {"num_beams": 1}),
    ],
)
def test_what_beams_cannot_honour_is_refused(server, param, fields):
    with pytest.raises(openai.BadRequestError) as refusal:
        complete(server, "Hello", fields)
    assert refusal.value.param == param


def test_a_length_penalty_without_beams_is_named_as_unenforced(server):
    reply = server.http.post("/v1/completions", json={"prompt": "Hi", "length_penalty": 2})
    assert reply.headers["x-unenforced"] == "length_penalty"

"""Small random text-to-text models, against transformers."""

import pytest

from npu_engine import ContextLengthError, Engine, InvalidRequestError, ModelConfig, SamplingParams
from npu_engine.runtime import job
from tests.support.batches import run_together
from tests.support.checkpoints import edit_json
from tests.support.encoders import answer_logprobs, save_model
from tests.support.oracle import random_prompt

AUTO = "AutoModelForSeq2SeqLM"
MODELS = {
    "t5": ("t5", {}),
    "flan-t5": ("t5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "bart": ("bart", {}),
    "pegasus": ("pegasus", {"scale_embedding": True, "activation_function": "relu"}),
}


def sampled(max_tokens, **fields):
    return SamplingParams(max_tokens=max_tokens, seed=1, ignore_eos=True, logprobs=0, **fields)


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("bart"), "bart", AUTO)


@pytest.mark.parametrize(
    ("name", "executor"), [*((name, "native") for name in MODELS), ("t5", "reference")]
)
def test_logprobs_match_transformers(tmp_path, name, executor):
    kind, config = MODELS[name]
    save_model(tmp_path, kind, AUTO, **config)
    with Engine(ModelConfig(tmp_path, dtype="float32"), executor=executor) as engine:
        for prompt in (random_prompt(1), random_prompt(300)):
            answer = engine.generate(prompt, sampled(40))
            theirs = answer_logprobs(tmp_path, prompt, answer.token_ids)
            assert [each.logprob for each in answer.logprobs] == pytest.approx(theirs, abs=1e-3)


def test_an_answer_is_the_same_alone_streamed_and_in_a_preempted_crowd(bart, monkeypatch):
    monkeypatch.setattr(job, "TURN_SECONDS", 0)  # So that no clock decides who is preempted.
    prompts = [random_prompt(20 + 25 * (n % 6), seed=n % 6) for n in range(12)]
    with Engine(ModelConfig(bart, name="bart", max_num_seqs=4, num_kv_blocks=8)) as engine:
        alone = [engine.generate(prompt, sampled(150)) for prompt in prompts[:6]]
        parts = list(engine.stream(prompts[0], sampled(150)))
        crowd = run_together(engine, [engine.model().request(p, sampled(150)) for p in prompts])
        assert engine.stats()["bart"].preemptions > 0
    assert len({answer.text for answer in alone}) == 6
    assert crowd == alone * 2
    assert len(parts) > 50
    assert "".join(part.text for part in parts) == alone[0].text


def test_by_default_beams_are_left_out_and_a_forced_first_token_kept(tmp_path, caplog):
    save_model(tmp_path, "bart", AUTO)
    edit_json(tmp_path / "generation_config.json", num_beams=4, forced_bos_token_id=7)
    with Engine(ModelConfig(tmp_path, dtype="float32")) as engine:
        answer = engine.generate([5, 6], sampled(5))
    assert "without its num_beams; --generation-config auto applies" in caplog.text
    _, *theirs = answer_logprobs(tmp_path, [5, 6], [7, *answer.token_ids])
    assert [each.logprob for each in answer.logprobs] == pytest.approx(theirs, abs=1e-3)


def test_what_it_cannot_do_is_refused(bart):
    with Engine(bart) as engine:
        with pytest.raises(ContextLengthError, match="the prompt has 321 tokens"):
            engine.generate(random_prompt(321))
        with pytest.raises(InvalidRequestError, match="takes a prompt and not a chat"):
            engine.chat([{"role": "user", "content": "hello"}])
        with pytest.raises(InvalidRequestError, match="does not predict its prompt"):
            engine.generate("hello", sampled(1, prompt_logprobs=0))

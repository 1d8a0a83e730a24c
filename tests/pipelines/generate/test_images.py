"""Each vision-language family against transformers, and what images ask of the scheduler."""

import numpy as np
import peft
import pytest
from transformers import AutoModelForImageTextToText

from npu_engine import (
    Engine,
    InvalidRequestError,
    LoadError,
    ModelConfig,
    SamplingParams,
    compile_model,
)
from npu_engine.pipelines.decoding import worker
from tests.support.batches import run_together
from tests.support.vision import (
    FAMILIES,
    oracle_inputs,
    oracle_logprobs,
    picture,
    save_vision_model,
)

NO_MARKS = dict.fromkeys(range(330, 400), -100)  # transformers would look for another image.
PARAMS = SamplingParams(max_tokens=20, seed=1, ignore_eos=True, logprobs=0, logit_bias=NO_MARKS)


def chat(*parts):
    kinds = {True: "text", False: "image"}
    content = [{"type": (kind := kinds[isinstance(p, str)]), kind: p} for p in parts]
    return [{"role": "user", "content": content}]


# The last is past Qwen's first bucket.
TWO = chat("the quick brown fox " * 3, picture(1), " and the dog", picture(2, (130, 150)), "answer")


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    kind = request.param
    folder = save_vision_model(tmp_path_factory.mktemp(kind), kind)
    chunk = {"paligemma": 400, "gemma4": 80}.get(kind, 24)
    config = ModelConfig(
        folder, dtype="float32", enable_lora=True, max_num_seqs=2, prefill_chunk_size=chunk
    )
    with Engine(config) as engine:
        yield kind, folder, engine


def load(folder):
    return AutoModelForImageTextToText.from_pretrained(folder, attn_implementation="eager").eval()


def error(answer, oracle, inputs):
    expected = oracle_logprobs(oracle, inputs, answer.token_ids)
    return np.abs([each.logprob for each in answer.logprobs] - expected.numpy()).mean()


def test_tokens_and_logprobs_match(family):
    kind, folder, engine = family
    inputs = oracle_inputs(folder, kind, TWO)
    assert engine.model().conversation(TWO).tokens == inputs["input_ids"][0].tolist()
    assert error(engine.chat(TWO, PARAMS), load(folder), inputs) < 1e-4


def test_an_adapter_on_the_language_model(family, tmp_path):
    kind, folder, engine = family
    targets = r".*(language|text)_model.*\.(q|v|down)_proj"
    config = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
    adapted = peft.get_peft_model(load(folder), config)
    adapted.save_pretrained(tmp_path)
    engine.load_adapter("tuned", tmp_path)
    answer = engine.chat(TWO, PARAMS, model="tuned")
    assert error(answer, adapted, oracle_inputs(folder, kind, TWO)) < 1e-4
    assert answer.logprobs != engine.chat(TWO, PARAMS).logprobs


def test_different_images_never_share_kv(family):
    *_, engine = family
    model = engine.model()

    def run(*seeds, salt):
        params = SamplingParams(**vars(PARAMS) | {"cache_salt": salt})
        chats = [
            model.conversation(chat("hello " * 20, picture(n), "the fox " * 90)) for n in seeds
        ]
        requests = [model.request(each, params) for each in chats]
        return run_together(engine, requests), requests

    (first, second, again), requests = run(3, 4, 3, salt="shared")
    assert [first, second, again] == [*run(3, salt="a")[0], *run(4, salt="b")[0], first]
    assert first.logprobs != second.logprobs
    image_start = requests[1].sequences[0].images.tiles[0].span.start
    assert requests[1].cached_tokens <= image_start
    assert requests[2].cached_tokens > image_start


@pytest.fixture(scope="module")
def idefics(tmp_path_factory):
    return save_vision_model(tmp_path_factory.mktemp("idefics"), "idefics3")


def test_a_stream_flows_while_an_image_is_encoded(idefics, monkeypatch):
    advance, progress = worker.run_for_a_turn, []
    monkeypatch.setattr("npu_engine.runtime.job.TURN_SECONDS", 0)
    with Engine(ModelConfig(idefics, max_num_seqs=2)) as engine:
        model, long = engine.model(), SamplingParams(max_tokens=700, ignore_eos=True)
        requests = [model.request([5], long), model.request(model.conversation(TWO), PARAMS)]
        monkeypatch.setattr(
            worker,
            "run_for_a_turn",
            lambda *a: progress.append(requests[0].generated) or advance(*a),
        )
        run_together(engine, requests)
    assert len(progress) > 2 * len(requests[1].sequences[0].images.tiles)
    assert progress == sorted(set(progress))


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [({"executor": "reference"}, 0.03), ({"npu": "atom"}, 0.03), ({"quantization": "int8"}, 0.1)],
)
def test_an_artifact_in_other_forms(idefics, tmp_path, settings, tolerance):
    executor = settings.pop("executor", "native")
    compile_model(ModelConfig(idefics, max_num_seqs=1, **settings), tmp_path / "out")
    with Engine(tmp_path / "out", executor=executor) as engine:
        answer = engine.chat(TWO, PARAMS)
    assert error(answer, load(idefics), oracle_inputs(idefics, "idefics3", TWO)) < tolerance


def test_a_users_text_is_never_an_images_place(idefics):
    with Engine(ModelConfig(idefics, max_num_seqs=1)) as engine:
        model = engine.model()
        image_token = model.tokenizer.token_id("<image>")
        expected = model.conversation(chat(picture())).tokens.count(image_token)
        for text in ("<image>", "\0image\0"):
            tokens = model.conversation(chat(text, picture())).tokens
            assert tokens.count(image_token) == expected
            assert text in model.tokenizer.decode(tokens)
            with pytest.raises(InvalidRequestError, match="1 images, but its template wrote 2"):
                model.conversation([{"role": "system", "content": text}, *chat(picture())])


def test_a_chunk_must_hold_what_attends_both_ways(tmp_path):
    folder = save_vision_model(tmp_path, "gemma3")
    with pytest.raises(LoadError, match="at least 16, not 8"):
        Engine(ModelConfig(folder, prefill_chunk_size=8))


def test_a_text_model_takes_no_images(engine):
    with pytest.raises(InvalidRequestError, match="takes no images"):
        engine.model().conversation(chat(picture()))

import queue
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from npu_engine import (
    ContextLengthError,
    Engine,
    GenerationError,
    InvalidRequestError,
    LoadError,
    ModelConfig,
    OverloadedError,
    SamplingParams,
)
from npu_engine.pipelines.decoding.runner import Runner
from tests.support.batches import run_together
from tests.support.checkpoints import save_checkpoint
from tests.support.oracle import load_oracle, random_prompt
from tests.support.servers import wait_until

SEEDED = SamplingParams(max_tokens=20, seed=3, ignore_eos=True, logprobs=0)


def test_greedy_decoding_with_a_repetition_penalty_equals_transformers(tiny):
    prompt = random_prompt(30)
    options = {"max_new_tokens": 60, "min_new_tokens": 60, "repetition_penalty": 1.4}
    expected = load_oracle(tiny).generate(torch.tensor([prompt]), eos_token_id=[1, 2], **options)
    params = SamplingParams(max_tokens=60, min_tokens=60, repetition_penalty=1.4, temperature=0)
    with Engine(ModelConfig(tiny, dtype="float32")) as engine:
        assert prompt + engine.generate(prompt, params).token_ids == expected[0].tolist()


def test_presence_and_frequency_penalties_follow_openais_formula(tiny):
    oracle, tokens, counts = load_oracle(tiny), random_prompt(10), torch.zeros(333)
    for _ in range(40):
        logits = oracle(torch.tensor([tokens])).logits[0, -1].detach()
        logits[[9, 10]] += 4
        tokens.append(int((logits - 0.3 * counts - 0.7 * (counts > 0)).argmax()))
        counts[tokens[-1]] += 1
    assert counts.max() > 2
    penalties = {"frequency_penalty": 0.3, "presence_penalty": 0.7, "logit_bias": {9: 4, 10: 4}}
    params = SamplingParams(max_tokens=40, temperature=0, ignore_eos=True, **penalties)
    with Engine(ModelConfig(tiny, dtype="float32")) as engine:
        assert engine.generate(tokens[:10], params).token_ids == tokens[10:]


def test_penalties_count_only_the_last_n_tokens(tiny):
    oracle, tokens = load_oracle(tiny), [9, 10, 11, 12] * 3
    for _ in range(40):
        logits = oracle(torch.tensor([tokens])).logits[0, -1].detach()
        recent = tokens[-5:]
        logits[recent] = torch.where(logits > 0, logits / 1.5, logits * 1.5)[recent]
        logits[[9, 10, 11]] += 5
        counts = torch.bincount(torch.tensor(tokens[12:][-5:], dtype=torch.long), minlength=333)
        tokens.append(int((logits - 0.6 * counts - 0.7 * (counts > 0)).argmax()))
    params = SamplingParams(
        max_tokens=40,
        temperature=0,
        ignore_eos=True,
        repetition_penalty=1.5,
        frequency_penalty=0.6,
        presence_penalty=0.7,
        logit_bias=dict.fromkeys([9, 10, 11], 5),
    )
    with Engine(ModelConfig(tiny, dtype="float32")) as engine:
        windowed = engine.generate(tokens[:12], replace(params, repeat_last_n=5)).token_ids
        assert windowed == tokens[12:] != engine.generate(tokens[:12], params).token_ids


def test_a_request_may_fill_the_whole_pool_but_no_more(tiny):
    with Engine(ModelConfig(tiny, num_kv_blocks=2)) as engine:
        assert len(engine.generate([5] * 40, SamplingParams(ignore_eos=True)).token_ids) == 24
        with pytest.raises(ContextLengthError, match="is 64 tokens"):
            engine.generate([5] * 40, SamplingParams(max_tokens=25))


@pytest.mark.parametrize(("context", "chunk"), [(32, 1), (64, 2), (64, 72), (640, 20)])
def test_sizes_that_happen_to_be_equal_are_not_confused(tiny, engine, context, chunk):
    with Engine(ModelConfig(tiny, max_model_len=context, prefill_chunk_size=chunk)) as other:
        assert other.generate("hello world", SEEDED) == engine.generate("hello world", SEEDED)


def test_a_callers_mistake_harms_nobody_else(engine):
    request = engine.model().request([5], SEEDED)
    mistakes = [
        lambda: engine.generate([5.0] * 40),
        lambda: SamplingParams(max_tokens=2.5),
        lambda: engine.submit([request, request], print),
        lambda: [run_together(engine, [request]) for _ in range(2)],
    ]
    for mistake in mistakes:
        with pytest.raises(InvalidRequestError):
            mistake()
    assert engine.generate(torch.tensor([5, 6]).numpy(), SEEDED) == engine.generate([5, 6], SEEDED)


def test_the_queue_counts_every_choice(tiny):
    with Engine(ModelConfig(tiny, max_num_seqs=1), max_queued_requests=300) as engine:
        params = SamplingParams(ignore_eos=True)
        first, second = ([engine.model().request([5], params) for _ in range(299)] for _ in "12")
        engine.submit(first, len)
        with pytest.raises(OverloadedError):
            engine.submit(second, len)


def test_threads_share_an_engine(engine):
    prompts = [random_prompt(20 + n, n) for n in range(12)]
    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda prompt: engine.generate(prompt, SEEDED), prompts))
    assert together == [engine.generate(prompt, SEEDED) for prompt in prompts]


def test_closing_a_stream_frees_its_blocks(engine):
    stream = engine.stream("hello", SamplingParams(ignore_eos=True))
    next(stream)
    stream.close()
    wait_until(lambda: engine.stats()["tiny"].running == 0)
    assert engine.stats()["tiny"].kv_cache_usage == 0


def test_models_take_turns(tiny, tmp_path, engine):
    other = save_checkpoint(tmp_path, seed=1)
    with Engine(ModelConfig(tiny, name="a"), ModelConfig(other, name="b")) as both:
        steps = queue.SimpleQueue()
        both.submit([both.model(name).request([5], SEEDED) for name in "ab"], steps.put)
        order = "".join(steps.get(timeout=60)[0][0].model for _ in range(40))
        assert order in ("ab" * 20, "ba" * 20)
        a, b = (both.generate("hello", SEEDED, model=name) for name in "ab")
    assert a == engine.generate("hello", SEEDED) != b


def test_two_models_cannot_share_a_name(tiny):
    with pytest.raises(LoadError, match="--served-model-name"):
        Engine(tiny, tiny)


@pytest.mark.parametrize("quantization", [None, "int8"])
def test_nan_fails_its_own_request_and_leaves_nothing_behind(tiny, tmp_path, quantization):
    folder = shutil.copytree(tiny, tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors["model.embed_tokens.weight"][0] = torch.nan
    save_file(tensors, folder / "model.safetensors")
    with Engine(ModelConfig(tiny, quantization=quantization)) as clean:
        expected = clean.generate([5, 6], SEEDED)
    with Engine(ModelConfig(folder, quantization=quantization, num_kv_blocks=3)) as engine:
        prompts = [[0] * 30, [5, 6]]
        bad, good = run_together(engine, [engine.model().request(p, SEEDED) for p in prompts])
    assert "not finite" in str(bad.error)
    assert good == expected


def test_a_failed_step_fails_only_its_requests(engine, monkeypatch):
    expected = engine.generate("hello", SEEDED)
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run_decode", lambda *_: 1 / 0)
        with pytest.raises(GenerationError, match="division by zero"):
            engine.generate("hello", SEEDED)
    assert engine.generate("hello", SEEDED) == expected


def test_closing_the_engine_ends_what_is_unfinished(tiny):
    engine, steps = Engine(ModelConfig(tiny, max_num_seqs=1)), queue.SimpleQueue()
    requests = [engine.model().request([5], SamplingParams(ignore_eos=True)) for _ in range(200)]
    engine.submit(requests, steps.put)
    engine.close()
    updates = [update for _ in range(steps.qsize()) for update in steps.get()]
    assert [request for request, part in updates if part.is_last] == requests
    assert isinstance(updates[-1][1].error, GenerationError)
    with pytest.raises(GenerationError, match="stopped"):
        engine.generate("hello")

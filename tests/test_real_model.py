"""SmolLM2-135M-Instruct, served by the real command, against transformers."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
from transformers import AutoTokenizer

from tests.support.oracle import REAL_MODEL, load_oracle, oracle_logprobs
from tests.support.servers import serve_in_process

PROSE = (Path(__file__).parents[1] / "LICENSE").read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    log = tmp_path_factory.mktemp("real") / "log"
    with serve_in_process(log, REAL_MODEL, "--num-kv-blocks", 40, "--speculative-ngram") as server:
        yield server


@pytest.fixture(scope="module")
def oracle():
    return load_oracle(REAL_MODEL)


@pytest.fixture(scope="module")
def prose():
    return AutoTokenizer.from_pretrained(REAL_MODEL).encode(" ".join(PROSE.split()))


def complete(server, prompt, **fields):
    extra = {"ignore_eos": True, "return_token_ids": True, "seed": 0, "logprobs": 1} | fields
    return server.sdk.completions.create(model=REAL_MODEL, prompt=prompt, extra_body=extra)


def test_chat(server):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    options = {"model": REAL_MODEL, "messages": messages, "temperature": 0}
    (choice,) = server.sdk.chat.completions.create(**options).choices
    assert "Paris" in choice.message.content
    assert choice.finish_reason == "stop"
    chunks = server.sdk.chat.completions.create(stream=True, **options)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == choice.message.content


# Around a block (32), a chunk (128) and an attention partition (256).
@pytest.mark.parametrize("length", [31, 32, 33, 127, 128, 129, 255, 256, 257])
def test_logprobs_match_transformers(server, oracle, prose, length):
    prompt = prose[length : 2 * length]
    (choice,) = complete(server, prompt, echo=True, max_tokens=40).choices
    served = torch.tensor(choice.logprobs.token_logprobs[1:])
    errors = (served - oracle_logprobs(oracle, prompt + choice.token_ids)).abs()
    assert errors[:-40].mean() < 0.03
    assert errors[-40:].mean() < 0.03


def test_a_seeded_answer_is_the_same_alone_cached_and_in_a_preempted_crowd(server, prose):
    def answer(index, salt):
        reply = complete(server, prose[index * 70 :][:70], max_tokens=60, cache_salt=salt)
        return reply.choices[0], reply.usage.prompt_tokens_details.cached_tokens

    alone, _ = answer(0, "alone")
    assert answer(0, "alone") == (alone, 64)
    with ThreadPoolExecutor(16) as pool:
        crowd = list(pool.map(answer, [index % 4 for index in range(16)], "abcdefghijklmnop"))
    assert server.metric("num_preemptions_total") > 0
    assert crowd[0] == (alone, 0)
    assert crowd == crowd[:4] * 4


def test_an_idle_server_leaves_its_compute_threads_asleep(server):
    complete(server, "Hello")
    time.sleep(0.5)
    process = psutil.Process(server.process.pid)

    def seconds():
        return {t.id: t.user_time + t.system_time for t in process.threads() if t.id != process.pid}

    before = seconds()
    time.sleep(1)
    assert seconds().items() <= before.items()

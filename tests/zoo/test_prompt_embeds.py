import base64
import io

import pytest
import safetensors.torch
import torch

from npu_engine import Engine, LoadError, ModelConfig, PromptEmbeds, SamplingParams, compile_model
from tests.support.batches import run_together
from tests.support.checkpoints import save_checkpoint
from tests.support.families import save_family
from tests.support.oracle import load_oracle
from tests.support.servers import serve_in_thread

PARAMS = SamplingParams(max_tokens=1, temperature=0, logprobs=0)


def encoded(*tensors):
    return base64.b64encode(
        safetensors.torch.save({str(n): x for n, x in enumerate(tensors)})
    ).decode()


@pytest.mark.parametrize(
    ("kind", "npu"), [("llama", "host"), ("gemma2", "atom"), ("granite", "host")]
)
def test_vectors_give_transformers_logprobs_and_share_only_their_own_kv(tmp_path, kind, npu):
    folder = tmp_path / "model"
    folder = (
        save_checkpoint(folder, kind, embedding_multiplier=3.0)
        if kind == "granite"
        else save_family(folder, kind)
    )
    compile_model(ModelConfig(folder, dtype="float32", npu=npu, max_num_seqs=2), tmp_path / "out")
    oracle = load_oracle(folder)
    torch.manual_seed(0)
    prompts = torch.randn(2, 150, oracle.config.hidden_size)
    with Engine(ModelConfig(tmp_path / "out", enable_prompt_embeds=True)) as engine:
        requests = [engine.model().request(PromptEmbeds(prompts[n]), PARAMS) for n in (0, 1, 0)]
        *answers, again = run_together(engine, requests)
    best = oracle(inputs_embeds=prompts).logits[:, -1].log_softmax(-1).max(-1)
    assert [each.token_ids[0] for each in answers] == best.indices.tolist()
    assert [a.logprobs[0].logprob for a in answers] == pytest.approx(best.values.tolist(), abs=1e-4)
    assert again == answers[0]
    assert [each.cached_tokens for each in requests] == [0, 0, 0 if npu == "atom" else 128]


@pytest.fixture(scope="module")
def server(tiny):
    models = ModelConfig(tiny, name="on", enable_prompt_embeds=True), ModelConfig(tiny, name="off")
    with Engine(*models) as engine, serve_in_thread(engine) as server:
        yield server


def test_a_texts_own_embeddings_give_its_answer(server, tiny):
    ids = server.engine.model().encode("the quick brown fox")
    table = load_oracle(tiny).get_input_embeddings().weight.detach().bfloat16()
    options = {"model": "on", "seed": 1, "logprobs": 0}
    embeds = {"prompt_embeds": [encoded(table[ids])] * 2}
    reply = server.sdk.completions.create(prompt="", extra_body=embeds, **options)
    assert reply.choices == server.sdk.completions.create(prompt=[ids] * 2, **options).choices


def test_bad_vectors_are_refused(server):
    width = server.engine.model()._embeds_width
    good = encoded(torch.zeros(3, width))
    torch.save(torch.zeros(3, width), pickled := io.BytesIO())
    for fields, cause in [
        ({"model": "off"}, "--enable-prompt-embeds"),
        ({"prompt": "a"}, "takes the place"),
        ({"repetition_penalty": 1.2}, "repetition"),
        ({"prompt_embeds": base64.b64encode(pickled.getvalue()).decode()}, "pickle"),
        ({"prompt_embeds": "é"}, "base64"),
        ({"prompt_embeds": encoded(torch.zeros(3, 5))}, f"{width} values, not 5"),
        ({"prompt_embeds": encoded(torch.zeros(0, width))}, "[tokens, width]"),
        ({"prompt_embeds": encoded(torch.zeros(3, width).int())}, "floats"),
        ({"prompt_embeds": encoded(torch.zeros(1, 1), torch.zeros(1))}, "one tensor"),
        ({"prompt_embeds": encoded(torch.full((3, width), torch.inf))}, "not finite"),
    ]:
        reply = server.http.post("/v1/completions", json={"prompt_embeds": good} | fields).json()
        assert (reply["error"]["param"], cause in reply["error"]["message"]) == (
            "prompt_embeds",
            True,
        )


def test_learned_positions_are_refused(tmp_path):
    with pytest.raises(LoadError, match="more than one table"):
        Engine(ModelConfig(save_family(tmp_path, "gpt2"), enable_prompt_embeds=True))

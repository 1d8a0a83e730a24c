"""Models with no head, and ColPali, against transformers."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from npu_engine import Engine, ModelConfig, compile_model
from tests.support.checkpoints import randomize, save_checkpoint
from tests.support.encoders import save_model
from tests.support.families import save_family
from tests.support.servers import serve_in_thread
from tests.support.vision import data_url, picture, save_vision_model

TEXT = "the quick brown fox jumps over the dog " * 5


def behead(folder):
    model = AutoModel.from_pretrained(folder, attn_implementation="eager", dtype="float32").eval()
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    assert not model.config.architectures[0].endswith(("LM", "HeadModel", "Generation"))
    return model


def states(server, **body):
    """From the host, having checked that an artifact for an NPU gives the same."""
    replies = [
        server.http.post("/pooling", json=body | {"model": m}).json() for m in ("host", "npu")
    ]
    assert replies[0]["data"] == replies[1]["data"], replies
    return [np.array(each["data"]) for each in replies[0]["data"]]


@pytest.fixture
def serve(tmp_path_factory):
    def start(folder):
        settings = {"dtype": "float32", "max_num_seqs": 2}
        artifact = tmp_path_factory.mktemp("artifact") / "model"
        compile_model(ModelConfig(folder, npu="atom", **settings), artifact)
        engine = Engine(
            ModelConfig(folder, name="host", **settings), ModelConfig(artifact, name="npu")
        )
        return stack.enter_context(serve_in_thread(stack.enter_context(engine)))

    with ExitStack() as stack:
        yield start


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected[0].detach(), atol=2e-4)


@pytest.mark.parametrize("family", ["qwen3", "gemma2", "gpt2"])
def test_a_decoder(serve, tmp_path, family):
    oracle, server = behead(save_family(tmp_path, family)), serve(tmp_path)
    tokens = AutoTokenizer.from_pretrained(tmp_path)
    for text, actual in zip((TEXT, "a"), states(server, input=[TEXT, "a"]), strict=True):
        assert_close(actual, oracle(tokens(text, return_tensors="pt").input_ids).last_hidden_state)
    assert server.engine.models["host"].abilities == {"pool"}
    assert server.engine.plans["npu"].attention == "eager"


def test_pegasus(serve, tmp_path):
    oracle = behead(save_model(tmp_path, "pegasus", "AutoModelForSeq2SeqLM"))
    server, ids = serve(tmp_path), [5, 9, 17, 30, 1]
    shifted = [oracle.config.decoder_start_token_id, *ids[:-1]]
    for fields, read in (({}, shifted), ({"decoder_input_ids": [[7, 8]]}, [7, 8])):
        expected = oracle(torch.tensor([ids]), decoder_input_ids=torch.tensor([read]))
        assert_close(
            *states(server, input=ids, input_ids=True, **fields), expected.last_hidden_state
        )
    for fields in ({"decoder_input_ids": [[10**6]]}, {"output_attentions": True}):
        reply = server.http.post("/pooling", json={"input": "a", **fields})
        assert reply.json()["error"]["param"] == next(iter(fields))


@pytest.mark.parametrize("kind", ["paligemma", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"])
def test_a_model_that_sees(serve, tmp_path, kind):
    oracle, server = behead(save_vision_model(tmp_path, kind)), serve(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    made = AutoImageProcessor.from_pretrained(tmp_path, backend="pil")(
        picture(), return_tensors="pt"
    )
    if kind == "paligemma":
        text = "<image>" * 64 + "<s>a fox\n"
    else:
        marks = "<|image_pad|>" * (int(made["image_grid_thw"].prod()) // 4)
        text = f"<|vision_start|>{marks}<|vision_end|>a fox"

    def expected(ids, **image):
        types = {"mm_token_type_ids": (ids == tokenizer.image_token_id).int()}
        types = {"token_type_ids": 0 * ids} if kind == "paligemma" else types
        return oracle(input_ids=ids, **types, **image).last_hidden_state

    seen, read = states(server, input=[data_url(picture()), TEXT], image_prompt="a fox")
    assert_close(read, expected(tokenizer(TEXT, return_tensors="pt").input_ids))
    ids = tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids
    assert_close(seen, expected(ids, **made))


def test_colpali(serve, tmp_path):
    folder = save_vision_model(tmp_path, "paligemma")
    tokenizer = AutoTokenizer.from_pretrained(folder, pad_token="</s>")
    tokenizer.save_pretrained(folder)
    config = transformers.ColPaliConfig(
        vlm_config=transformers.AutoConfig.from_pretrained(folder), embedding_dim=12
    )
    oracle = randomize(transformers.ColPaliForRetrieval(config)).eval()
    oracle.save_pretrained(folder)
    images = AutoImageProcessor.from_pretrained(folder, backend="pil")
    images.image_seq_length = 64
    processor = transformers.ColPaliProcessor(images, tokenizer)

    def vectors(**given):
        inputs = processor(**given, return_tensors="pt", add_special_tokens=False)
        return oracle(**{n: x for n, x in inputs.items() if n != "labels"}).embeddings

    server, pages = serve(folder), [picture(n) for n in range(3)]
    query, found = vectors(text=["a fox"]), vectors(images=pages)
    asked, first = states(server, input=["a fox", data_url(pages[0])])
    assert_close(asked, query)
    assert_close(first, found)
    body = {"query": "a fox", "documents": list(map(data_url, pages))}
    results = server.http.post("/rerank", json=body).json()["results"]
    scores = processor.score_retrieval(query, found)[0].detach()
    assert results == [
        {"index": n, "relevance_score": pytest.approx(scores[n].item(), abs=1e-3)}
        for n in scores.argsort(descending=True).tolist()
    ]
    refusal = server.http.post("/rerank", json=body | {"documents": ["a text"]}).json()["error"]
    assert (refusal["param"], "data: URL" in refusal["message"]) == ("documents", True)


def test_an_embedder_crosses_an_npus_blocks(tmp_path):
    behead(save_checkpoint(tmp_path, num_hidden_layers=1, max_position_embeddings=2048))
    ids, results = [[n % 200 for n in range(1100)]], []
    for settings in ({}, {"npu": "atom", "block_size": 1024}):
        with Engine(ModelConfig(tmp_path, **settings)) as engine:
            results.append(engine.run(engine.encoder(ability="pool").pool(ids))[0].last)
            (plan,) = engine.plans.values()
    assert (plan.attention, plan.num_kv_blocks) == ("flash", 2)
    np.testing.assert_array_equal(*results)

import base64
import socket
from queue import SimpleQueue

import httpx
import numpy as np
import openai
import pytest

from npu_engine import ContextLengthError, Engine, InvalidRequestError, ModelConfig, SamplingParams
from npu_engine.pipelines.encode.inputs import InputTokenizer
from tests.support.encoders import TEXTS, save_model
from tests.support.servers import serve_in_thread, wait_until


@pytest.fixture(scope="module")
def server(tiny, tmp_path_factory):
    def model(name, *auto, settings=None, **config):
        folder = save_model(tmp_path_factory.mktemp(name), "bert", *auto, **config)
        return ModelConfig(folder, name=name, **settings or {})

    models = [
        ModelConfig(tiny, name="tiny"),
        model("vectors", settings={"output_hidden_states": True}),
        model("cutting", settings={"auto_truncate": True, "quantization": "int8"}),
        model("ranker", "AutoModelForSequenceClassification", num_labels=1),
        model(
            "logits",
            "AutoModelForSequenceClassification",
            num_labels=1,
            sbert_ce_default_activation_function="torch.nn.modules.linear.Identity",
        ),
        model("tagger", "AutoModelForTokenClassification"),
        model("filler", "AutoModelForMaskedLM"),
    ]
    with Engine(*models) as engine, serve_in_thread(engine) as server:
        yield server


def embed(server, texts, model="vectors", **options):
    reply = server.sdk.embeddings.create(model=model, input=texts, **options)
    assert [each.index for each in reply.data] == list(range(len(reply.data)))
    return [each.embedding for each in reply.data]


def post(server, path, **body):
    return server.http.post(path, json=body).raise_for_status().json()


@pytest.mark.parametrize("model", ["vectors", "cutting"])
def test_a_vector_is_the_same_alone_and_beside_longer_inputs(server, model):
    alone = [embed(server, text, model)[0] for text in TEXTS]
    assert embed(server, TEXTS * 40, model) == alone * 40


def test_the_forms_of_input_and_output_agree(server):
    vectors = embed(server, TEXTS)
    assert embed(server, TEXTS, encoding_format="float") == vectors
    assert embed(server, TEXTS, dimensions=8) == [vector[:8] for vector in vectors]
    ids = [post(server, "/tokenize", model="vectors", prompt=text)["tokens"] for text in TEXTS]
    assert embed(server, ids, extra_body={"input_ids": True}) == vectors
    reply = post(server, "/v1/embeddings", input=ids[0], input_ids=True)
    assert (reply["model"], reply["data"][0]["embedding"]) == ("vectors", vectors[0])
    assert reply["usage"]["prompt_tokens"] == len(ids[0])


def test_a_long_input_is_cut_only_if_that_is_asked_for(server):
    text, cut = "the dog " * 400, {"extra_body": {"truncate": True}}
    with pytest.raises(openai.BadRequestError, match="maximum context length is 302"):
        embed(server, text)
    assert embed(server, text, **cut) == embed(server, text * 500, **cut)
    assert embed(server, text, "cutting") == embed(server, text, "cutting", **cut)
    with pytest.raises(openai.BadRequestError):
        embed(server, text, "cutting", extra_body={"truncate": False})


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_rerank(server, path):
    documents = [TEXTS[0], {"text": TEXTS[1]}, "a third"]
    results = post(server, path, model="ranker", query="dog", documents=documents)["results"]
    scores = [each["relevance_score"] for each in results]
    assert scores == sorted(set(scores), reverse=True)
    texts = {each["index"]: each["document"]["text"] for each in results}
    assert texts == dict(enumerate([*TEXTS[:2], "a third"]))
    best = post(server, path, query="dog", documents=documents, top_n=1, return_documents=False)
    assert best["results"] == [{"index": results[0]["index"], "relevance_score": scores[0]}]


def test_v2_cuts_long_documents_unasked(server):
    body = {"query": "dog", "documents": ["the dog " * 500]}
    for path, fields in (("/rerank", {}), ("/v1/rerank", {}), ("/v2/rerank", {"truncate": False})):
        reply = server.http.post(path, json=body | fields)
        assert reply.json()["error"]["code"] == "context_length_exceeded"
    cut = post(server, "/rerank", truncate=True, **body)
    assert post(server, "/v2/rerank", **body)["results"] == cut["results"]


@pytest.mark.parametrize("path", ["/rerank", "/v2/rerank"])
def test_max_tokens_per_doc(server, path):
    body = {"query": "the lazy dog sleeps", "return_documents": False}
    tokens = post(server, "/tokenize", model="ranker", prompt="the dog", add_special_tokens=False)
    short = post(server, path, documents=["the dog", "the"], **body)
    documents = ["the dog" + " and the fox" * 20_000, "the"]
    cut = post(server, path, documents=documents, max_tokens_per_doc=tokens["count"], **body)
    assert (cut["results"], cut["usage"]) == (short["results"], short["usage"])


def test_the_engine_refuses_a_cut_to_nothing(server):
    with pytest.raises(InvalidRequestError, match="at least 1"):
        server.engine.encoder("ranker", "rerank").rerank("a", ["b"], max_tokens_per_doc=0)


def test_scores_are_logits_or_their_sigmoid(server):
    def score(path, model, **fields):
        (result,) = post(server, path, model=model, query="a", documents=["b"], **fields)["results"]
        return result["relevance_score"]

    logit = score("/rerank", "logits")
    share = pytest.approx(1 / (1 + np.exp(-logit)))
    assert score("/v1/rerank", "logits") == logit != share
    assert score("/rerank", "ranker") == share
    for model in ("logits", "ranker"):  # They have the same weights.
        assert score("/v2/rerank", model) == share
        assert score("/rerank", model, raw_scores=False) == share
        for path in ("/rerank", "/v2/rerank"):
            assert score(path, model, raw_scores=True) == logit


def test_classify_answers_as_the_models_head_does(server):
    def classify(model, text, **fields):
        (entry,) = post(server, "/classify", model=model, input=text, **fields)["data"]
        return entry

    assert classify("ranker", "a").keys() == {"index", "label", "probs", "num_classes"}
    last = classify("tagger", "😀 the dog")["tokens"][-1]
    assert (last["token"], last["start"], last["end"]) == (" dog", 5, 9)
    (mask,) = classify("filler", "é<mask>", top_k=2)["masks"]
    assert (mask["start"], mask["end"], len(mask["candidates"])) == (1, 7, 2)


def test_pooling_gives_a_vector_a_token(server):
    body = {"model": "vectors", "input": TEXTS[1]}
    (plain,) = post(server, "/pooling", output_hidden_states=True, **body)["data"]
    (packed,) = post(server, "/pooling", encoding_format="base64", **body)["data"]
    states = np.frombuffer(base64.b64decode(packed["data"]), "<f4").reshape(packed["shape"])
    assert states.tolist() == plain["data"] == plain["hidden_states"][2]
    np.testing.assert_allclose(states.mean(axis=0), embed(server, TEXTS[1])[0], atol=1e-6)


@pytest.mark.parametrize(
    ("path", "body", "param", "message"),
    [
        ("/v1/embeddings", {"input": [[5, 6]]}, "input", "check_embedding_ctx_length=False"),
        ("/v1/embeddings", {"input": [5, 333], "input_ids": True}, "input", "333"),
        ("/v1/embeddings", {"input": [[5], []], "input_ids": True}, "input", "input[1] is empty"),
        ("/v1/embeddings", {"input": []}, "input", "1 to 2048"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, "input", "at most 2048"),
        ("/v1/embeddings", {"input": ["a", 1]}, "input", "a list of strings"),
        ("/v1/embeddings", {"input": "a", "dimensions": 0}, "dimensions", "1 to 72"),
        ("/v1/embeddings", {"input": "a", "prompt_name": "q"}, "prompt_name", "none"),
        ("/v1/embeddings", {"input": "a", "normalize": "x"}, "normalize", "normalize"),
        ("/v1/embeddings", {"input": "a", "model": "tiny"}, "model", "vectors, cutting, filler"),
        ("/v1/completions", {"prompt": "a", "model": "vectors"}, "model", "use tiny"),
        ("/rerank", {"query": "a", "documents": ["b"], "model": "tagger"}, "model", "use ranker"),
        ("/rerank", {"query": "a", "documents": []}, "documents", "1 to 2048"),
        (
            "/v2/rerank",
            {"query": "a", "documents": ["b"], "max_tokens_per_doc": 0},
            "max_tokens_per_doc",
            "equal to 1",
        ),
        (
            "/rerank",
            {"query": "a", "documents": ["the dog " * 500], "max_tokens_per_doc": 900},
            "documents",
            "truncate",
        ),
        ("/classify", {"input": "a", "raw_scores": True}, "raw_scores", "not supported"),
        ("/classify", {"input": "a", "top_k": 2}, "top_k", "masked tokens only"),
        (
            "/pooling",
            {"input": "a", "output_attentions": True},
            "output_attentions",
            "--output-att",
        ),
        ("/pooling", {"input": [TEXTS[2]] * 2000}, "input", "the limit is 16,777,216"),
    ],
)
def test_bad_requests(server, path, body, param, message):
    reply = server.http.post(path, json=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert message in reply.json()["error"]["message"]


def test_a_bulk_job_holds_up_neither_a_small_one_nor_a_chat(server):
    engine, steps = server.engine, SimpleQueue()
    bulk, small = (engine.encoder().embed([TEXTS[1]] * count) for count in (2048, 1))
    chat = engine.model().request([5, 6], SamplingParams(max_tokens=20, ignore_eos=True))
    for job in (bulk, small, chat):
        engine.submit([job], steps.put)
    ended = []
    while len(ended) < 3:
        ended += [job for job, part in steps.get() if part.is_last]
    assert ended[-1] is bulk


def test_a_client_that_leaves_frees_its_job(server):
    before = server.metric("request_success_total", finished_reason="abort")
    request = httpx.Request("POST", server.url, json={"input": [TEXTS[2]] * 2048})
    head = f"POST /v1/embeddings HTTP/1.1\r\nhost: a\r\ncontent-length: {len(request.content)}\r\n"
    with socket.create_connection(("127.0.0.1", request.url.port)) as client:
        client.sendall(f"{head}content-type: application/json\r\n\r\n".encode() + request.content)
        wait_until(lambda: server.engine.stats()["vectors"].running)
    wait_until(lambda: server.metric("request_success_total", finished_reason="abort") > before)
    wait_until(lambda: server.metric("num_requests_running") == 0)
    assert server.metric("num_requests_waiting") == 0


@pytest.mark.parametrize("keeps_tail", [False, True])
def test_a_text_far_too_long_is_cut_as_if_all_were_read(server, monkeypatch, keeps_tail):
    tokenizer, read = server.engine.encoder("vectors").tokenizer, []
    monkeypatch.setattr(tokenizer, "keeps_tail", keeps_tail)
    text = " ".join(map(str, range(12_000)))
    expected = tokenizer.encode(text, add_special_tokens=False).ids
    room, encode_bare = 512 - tokenizer.frame_length(1), tokenizer.encode_bare
    monkeypatch.setattr(
        tokenizer, "encode_bare", lambda some: read.extend(some) or encode_bare(some)
    )

    (cut,) = InputTokenizer(tokenizer, 512, True, "input", by_default=False).encode([text])
    kept = [
        id_ for id_, is_frame in zip(cut.ids, cut.special_tokens_mask, strict=True) if not is_frame
    ]
    assert kept == (expected[-room:] if keeps_tail else expected[:room])
    assert len(read[0]) < len(text) / 4
    with pytest.raises(ContextLengthError, match="over 3072 tokens"):
        list(InputTokenizer(tokenizer, 512, False, "input", by_default=False).encode([text]))

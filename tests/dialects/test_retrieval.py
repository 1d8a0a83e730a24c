"""TEI's and Cohere's routes, and vLLM's truncation."""

import cohere
import numpy as np
import pytest
from huggingface_hub import InferenceClient

from tests.dialects.conftest import KEY
from tests.support.encoders import TEXTS

LONG = "the dog sleeps " * 300 + "hello world"


@pytest.fixture(scope="module")
def co(server):
    return cohere.ClientV2(api_key=KEY, base_url=server.url)


def embed(server, text, **fields):
    reply = server.http.post("/v1/embeddings", json={"model": "vectors", "input": text} | fields)
    return reply.raise_for_status().json()["data"][0]["embedding"]


def ids_of(server, text):
    return server.http.post("/tokenize", json={"model": "vectors", "prompt": text}).json()["tokens"]


def test_tei_through_hugging_faces_client(server, oracle):
    client = InferenceClient(f"{server.url}/embed", token=KEY)
    unit = client.feature_extraction(TEXTS[1])
    assert (unit @ oracle.encode(TEXTS[1], normalize_embeddings=True))[0] > 0.999
    assert np.linalg.norm(unit) == pytest.approx(1)
    np.testing.assert_allclose(
        client.feature_extraction(TEXTS[1], normalize=False)[0], embed(server, TEXTS[1])
    )
    assert client.feature_extraction(LONG, truncate=True).shape == unit.shape
    info = server.http.get("/info").json()
    assert (info["model_id"], info["max_input_length"]) == ("vectors", oracle.max_seq_length)


def test_a_long_input_names_the_flag_in_each_shape(server):
    tei = server.http.post("/embed", json={"inputs": [LONG]}).json()
    assert tei["error_type"] == "Validation"
    assert "--auto-truncate" in tei["error"]
    assert (
        "--auto-truncate"
        in server.http.post("/v1/embeddings", json={"input": LONG}).json()["error"]["message"]
    )


def test_teis_rerank(server):
    ask = {"query": "hello", "raw_scores": False}
    usual = server.http.post("/rerank", json=ask | {"documents": TEXTS}).json()["results"]
    reply = server.http.post(
        "/rerank", json={"query": "hello", "texts": TEXTS, "return_text": True}
    )
    assert reply.json() == [
        {"index": each["index"], "score": each["relevance_score"], "text": TEXTS[each["index"]]}
        for each in usual
    ]
    assert server.http.post("/rerank", json=ask).status_code == 400


def test_truncate_prompt_tokens(server):
    opening, *ids, closing = ids_of(server, TEXTS[1])
    for side, kept in {"right": ids[:6], "left": ids[-6:]}.items():
        expected = embed(server, [opening, *kept, closing], input_ids=True)
        assert embed(server, TEXTS[1], truncate_prompt_tokens=8, truncation_side=side) == expected
    assert embed(server, LONG, truncate_prompt_tokens=-1) == embed(server, LONG, truncate=True)
    only_a_side = {"input": LONG, "truncation_side": "left"}
    assert server.http.post("/v1/embeddings", json=only_a_side).status_code == 400


def test_cohere(server, co):
    ask = {"model": "vectors", "input_type": "search_query", "texts": [LONG]}
    vectors = co.embed(**ask, embedding_types=["float", "ubinary", "binary"]).embeddings
    assert vectors.float_ == [embed(server, LONG, truncate=True)]
    bits = np.unpackbits(np.array(vectors.ubinary[0], np.uint8))
    assert bits.tolist() == [each > 0 for each in vectors.float_[0]]
    assert vectors.binary[0] == [each - 128 for each in vectors.ubinary[0]]
    tail = embed(server, LONG, truncate=True, truncation_side="left")
    assert co.embed(**ask, truncate="START").embeddings.float_ == [tail] != vectors.float_
    with pytest.raises(cohere.BadRequestError) as refusal:
        co.embed(**ask, truncate="NONE")
    assert "context length" in refusal.value.body["message"]

import json

import numpy as np
from playwright.sync_api import expect

from tests.console.watched import MARKUP, button, copied_by, expect_in_view, show

TEXTS = ["the quick brown fox", MARKUP, "hello there"]


def test_texts_are_ranked_by_their_vectors_and_by_a_reranker(page, server, watched):
    def expect_ranking(scores):
        ranked = sorted(zip(scores, TEXTS, strict=True), reverse=True)
        cells = [cell for score, text in ranked for cell in (f"{score:.3f}", text)]
        expect(page.locator("#ranking td")).to_have_text(cells)

    show(page, "Embeddings")
    page.get_by_label("Query").fill("hello")
    page.get_by_label("Texts to rank").fill("\n\n".join(TEXTS))
    page.get_by_label("Query").press("Enter")
    reply = server.http.post("/v1/embeddings", json={"input": ["hello", *TEXTS]}).json()
    vectors = np.array([each["embedding"] for each in reply["data"]])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    expect_ranking(vectors[1:] @ vectors[0])
    assert json.loads(copied_by(page, button(page, "Copy JSON")))["data"] == reply["data"]

    button(page, "Rerank").click()
    ranked = server.http.post("/rerank", json={"query": "hello", "documents": TEXTS}).json()
    scores = {each["index"]: each["relevance_score"] for each in ranked["results"]}
    expect_ranking([scores[index] for index in range(3)])

    watched.failures_are_expected = True
    page.get_by_label("Texts to rank").fill("word " * 5000)
    button(page, "Embed").click()
    expect_in_view(page.locator("#retrieval-error"), "tokens")

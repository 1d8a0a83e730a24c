"""Published checkpoints, against sentence-transformers and transformers."""

import numpy as np
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoTokenizer, pipeline

from npu_engine import Engine, ModelConfig, SamplingParams
from tests.support.encoders import answer_logprobs

TEXTS = [
    "Paris is the capital of France, and Marie Curie worked there.",
    "What a dull, lifeless film.",
    "Die Bäckerei öffnet um sieben. 東京は大きい。",
    "A warm and very funny story about the people of Lisbon, told by Ana Sousa. " * 20,
]


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_embeddings(name):
    theirs = SentenceTransformer(name).encode(TEXTS, normalize_embeddings=True)
    for quantization, least in ((None, 0.999), ("int8", 0.995)):
        with Engine(ModelConfig(name, quantization=quantization)) as engine:
            ours = np.array(engine.run(engine.encoder().embed(TEXTS, truncate=True)))
        assert ((ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1)).min() >= least


def test_modernbert():
    name = "ibm-granite/granite-embedding-small-english-r2"
    oracle = SentenceTransformer(name, model_kwargs={"dtype": "float32"})  # It is stored narrower.
    theirs = oracle.encode(TEXTS[-1], normalize_embeddings=True)
    with Engine(name) as engine:
        (ours,) = engine.run(engine.encoder().embed(TEXTS[-1:]))
    assert ours @ theirs / np.linalg.norm(ours) >= 0.999


def test_the_cross_encoder():
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "Where did Curie work?"
    with Engine(name) as engine:
        model = engine.encoder(ability="rerank")
        ours = engine.run(model.rerank(query, TEXTS))
        shares = engine.run(model.rerank(query, TEXTS, raw_scores=False))
    np.testing.assert_allclose(shares, 1 / (1 + np.exp(-np.array(ours))), 1e-5)
    np.testing.assert_allclose(
        ours, CrossEncoder(name).predict([(query, t) for t in TEXTS]), 0, 0.1
    )


def classify(name):
    with Engine(name) as engine:
        return engine.run(engine.encoder(ability="classify").classify(TEXTS))


def test_sentiment():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    theirs = pipeline("text-classification", name)(TEXTS)
    assert [each.label for each in classify(name)] == [each["label"] for each in theirs]


def test_named_entities():
    name = "dslim/bert-base-NER"
    theirs = pipeline("token-classification", name)(TEXTS)
    assert [
        [(t.start, t.end, t.label) for t in c.tokens if t.label != "O"] for c in classify(name)
    ] == [
        [(token["start"], token["end"], token["entity"]) for token in tokens] for tokens in theirs
    ]


def test_flan_t5():
    name, prompt = "google/flan-t5-small", f"Translate to German: {TEXTS[0]}"
    with Engine(name) as engine:
        answer = engine.generate(prompt, SamplingParams(temperature=0, logprobs=0, max_tokens=40))
    tokenizer = AutoTokenizer.from_pretrained(name)
    ids = tokenizer.encode(prompt)
    errors = np.array([each.logprob for each in answer.logprobs])
    errors -= answer_logprobs(name, ids, answer.token_ids)
    assert answer.text == tokenizer.decode(answer.token_ids, skip_special_tokens=True)
    assert np.abs(errors).mean() < 0.03

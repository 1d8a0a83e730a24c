"""Small random encoders, against transformers."""

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from npu_engine import ContextLengthError, Engine, InvalidRequestError, ModelConfig
from npu_engine.loading.builders import build_model
from npu_engine.loading.source import ModelSource
from tests.support.checkpoints import edit_json
from tests.support.encoders import TEXTS, TYPED, save_model

HEADED = ["bert", "distilbert", "roberta", "mpnet", "modernbert", "nomic_bert", "gte", "deberta-v2"]
KINDS = [*HEADED, "xlm-roberta"]


def exact(folder, executor="native", **settings):
    return Engine(ModelConfig(folder, dtype="float32", **settings), executor=executor)


def expected(folder, auto, *texts, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = getattr(transformers, auto).from_pretrained(folder, attn_implementation="eager")
    typed = model.config.model_type in TYPED
    inputs = tokenizer(*texts, return_tensors="pt", return_token_type_ids=typed, **options)
    with torch.no_grad():
        return model(**inputs, output_hidden_states=True, output_attentions=True)


@pytest.mark.parametrize(
    ("kind", "executor"),
    [*((kind, "native") for kind in [*KINDS, "t5"]), ("mpnet", "reference")],
)
def test_every_layers_states_and_attentions(tmp_path, kind, executor):
    save_model(tmp_path, kind, "AutoModelForTextEncoding" if kind == "t5" else "AutoModel")
    with exact(tmp_path, executor, output_hidden_states=True, output_attentions=True) as engine:
        results = engine.run(engine.encoder().pool(TEXTS, hidden_states=True, attentions=True))
    for text, result in zip(TEXTS, results, strict=True):
        theirs = expected(tmp_path, "T5EncoderModel" if kind == "t5" else "AutoModel", text)
        np.testing.assert_allclose(result.last, theirs.last_hidden_state[0], atol=1e-4)
        np.testing.assert_allclose(result.hidden_states, torch.cat(theirs.hidden_states), atol=1e-4)
        np.testing.assert_allclose(result.attentions, torch.cat(theirs.attentions), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "problem"),
    [
        *((kind, None) for kind in HEADED),
        ("bert", "multi_label_classification"),
        ("bert", "regression"),
    ],
)
def test_sequence_labels(tmp_path, kind, problem):
    auto, names = "AutoModelForSequenceClassification", dict(enumerate("abc"))
    save_model(tmp_path, kind, auto, id2label=names, problem_type=problem)
    with exact(tmp_path) as engine:
        results = engine.run(engine.encoder(ability="classify").classify(TEXTS))
    for text, result in zip(TEXTS, results, strict=True):
        logits = expected(tmp_path, auto, text).logits[0]
        scores = {None: logits.softmax(-1), "regression": logits}.get(problem, logits.sigmoid())
        np.testing.assert_allclose(result.probs, scores, atol=1e-4)
        assert result.label == names[logits.argmax().item()]


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "mpnet", "modernbert"])
def test_token_labels(tmp_path, kind):
    auto = "AutoModelForTokenClassification"
    save_model(tmp_path, kind, auto, num_labels=5)
    with exact(tmp_path) as engine:
        *results, empty = engine.run(engine.encoder(ability="classify").classify([*TEXTS, ""]))
    assert empty.tokens == []
    for text, result in zip(TEXTS, results, strict=True):
        scores, labels = expected(tmp_path, auto, text).logits[0, 1:-1].softmax(-1).max(-1)
        assert [token.label for token in result.tokens] == [f"LABEL_{n}" for n in labels]
        np.testing.assert_allclose([token.score for token in result.tokens], scores, atol=1e-4)
        assert (result.tokens[0].start, result.tokens[-1].end) == (0, len(text))


@pytest.mark.parametrize(
    ("kind", "tied"),
    [*((kind, True) for kind in HEADED), ("bert", False)],
)
def test_masked_tokens(tmp_path, kind, tied):
    auto, text = "AutoModelForMaskedLM", "the<mask> brown fox é<mask>"
    save_model(tmp_path, kind, auto, tie_word_embeddings=tied)
    with exact(tmp_path) as engine:
        model = engine.encoder(ability="classify")
        (result,) = engine.run(model.classify([text], top_k=3))
        with pytest.raises(InvalidRequestError, match="an input lacks <mask>"):
            model.classify(["no gap"])
    logits = expected(tmp_path, auto, text).logits[0]
    for fill, place in zip(result.masks, (2, -2), strict=True):
        scores, ids = logits[place].softmax(-1).topk(3)
        assert text[fill.start : fill.end] == "<mask>"
        assert [candidate.token_id for candidate in fill.candidates] == ids.tolist()
        np.testing.assert_allclose([each.score for each in fill.candidates], scores, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "activation"),
    [("bert", None), ("bert", "torch.nn.modules.linear.Identity"), ("xlm-roberta", None)],
)
def test_reranking_keeps_segment_ids_and_cuts_only_the_document(tmp_path, kind, activation):
    auto, query = "AutoModelForSequenceClassification", "which dog sleeps in the sun? " * 2
    save_model(tmp_path, kind, auto, num_labels=1)
    edit_json(tmp_path / "config.json", sbert_ce_default_activation_function=activation)
    with exact(tmp_path, max_model_len=48) as engine:
        model = engine.encoder(ability="rerank")
        scores = engine.run(model.rerank(query, TEXTS, truncate=True))
        with pytest.raises(ContextLengthError, match=r"documents\[\d\] has \d+ tokens"):
            model.rerank(query, TEXTS)
        with pytest.raises(ContextLengthError, match="the query leaves no room"):
            model.rerank(query * 9, ["a"], truncate=True)
    for text, score in zip(TEXTS, scores, strict=True):
        logit = expected(tmp_path, auto, query, text, truncation="only_second", max_length=48)[0]
        assert score == pytest.approx((logit if activation else logit.sigmoid()).item(), abs=1e-4)


def test_modernbert_with_every_bias_reranks_by_the_mean(tmp_path):
    auto = "AutoModelForSequenceClassification"
    biases = {f"{part}_bias": True for part in ("norm", "attention", "mlp", "classifier")}
    save_model(tmp_path, "modernbert", auto, num_labels=1, classifier_pooling="mean", **biases)
    with exact(tmp_path) as engine:
        scores = engine.run(engine.encoder(ability="rerank").rerank("dog", TEXTS, raw_scores=True))
    theirs = [expected(tmp_path, auto, "dog", text).logits.item() for text in TEXTS]
    np.testing.assert_allclose(scores, theirs, atol=1e-4)


def test_a_window_gives_the_same_bits_alone_and_in_a_batch(tmp_path):
    with Engine(save_model(tmp_path, "modernbert")) as engine:
        together = engine.run(engine.encoder().embed(TEXTS))
        alone = [engine.run(engine.encoder().embed([text]))[0] for text in TEXTS]
    np.testing.assert_array_equal(together, alone)


def test_memory_is_linear_in_the_length_of_an_input(tmp_path):
    save_model(tmp_path, "modernbert", max_position_embeddings=8192)

    def arena_bytes(length):
        build = build_model(ModelSource(ModelConfig(tmp_path, max_model_len=length)))
        return sum(program.arena_bytes for program in build.compile_programs())

    assert arena_bytes(8192) <= 8 * arena_bytes(1024)


def test_gte_under_the_prefix_of_its_first_checkpoints(tmp_path):
    path = save_model(tmp_path, "gte") / "model.safetensors"
    theirs = expected(tmp_path, "AutoModel", TEXTS[1]).last_hidden_state[0]
    save_file(
        {f"new.{n.removeprefix('new.')}": x.clone() for n, x in load_file(path).items()}, path
    )
    with exact(tmp_path) as engine:
        (result,) = engine.run(engine.encoder().pool([TEXTS[1]]))
    np.testing.assert_allclose(result.last, theirs, atol=1e-4)


@pytest.mark.parametrize(("term", "executor"), [("c2p", "native"), ("p2c", "reference")])
def test_deberta_with_its_other_options(tmp_path, term, executor):
    auto, text = "AutoModelForMaskedLM", "a<mask>" + "zq" * 20
    options = {"position_buckets": -1, "max_relative_positions": 9, "pos_att_type": [term]}
    options |= {"norm_rel_ebd": "none", "share_att_key": False, "position_biased_input": True}
    save_model(tmp_path, "deberta-v2", auto, legacy=False, **options)
    with exact(tmp_path, executor, max_model_len=48) as engine:
        (result,) = engine.run(engine.encoder(ability="classify").classify([text]))
    theirs = expected(tmp_path, auto, text).logits[0, 2].softmax(-1).topk(5).values
    np.testing.assert_allclose(
        [each.score for each in result.masks[0].candidates], theirs, atol=1e-4
    )

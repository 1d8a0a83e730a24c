"""Decoders as classifiers and rerankers, against transformers and sentence-transformers."""

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder
from sentence_transformers.cross_encoder.modules import LogitScore, Transformer
from transformers import AutoModelForSequenceClassification

from npu_engine import ContextLengthError, LoadError, ModelConfig, compile_model, plan
from tests.pipelines.encode.test_families import exact, expected
from tests.support import tokenizers
from tests.support.checkpoints import edit_json
from tests.support.encoders import TEXTS, pair_tokenizer
from tests.support.families import save_family
from tests.support.servers import serve_in_thread

AUTO, QUERY = "AutoModelForSequenceClassification", "which dog?"
TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}: {{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<s>yes or no:{% endif %}"
)


def save_classifier(folder, family, **config):
    options = {"tokenizer": lambda: pair_tokenizer(False), "dtype": torch.float32}
    return save_family(folder, family, auto=AutoModelForSequenceClassification, **options, **config)


def save_reranker(folder, no=41, **config):
    def tokenizer():
        result = pair_tokenizer(False)
        result.chat_template = TEMPLATE
        return result

    base = save_family(folder / "base", "qwen3", tokenizer=tokenizer, dtype=torch.float32, **config)
    options = {"chat_template": {"add_generation_prompt": True}}
    decoder = Transformer(str(base), transformer_task="text-generation", processing_kwargs=options)
    prompts = {"prompts": {"query": "Find it."}, "default_prompt_name": "query"}
    CrossEncoder(modules=[decoder, LogitScore(40, no)], **prompts).save(str(folder / "saved"))
    return folder / "saved"


@pytest.mark.parametrize(("family", "pad"), [("gemma2", None), ("gpt2", tokenizers.END_OF_TURN)])
def test_labels_come_from_the_last_token_that_is_not_padding(tmp_path, family, pad):
    save_classifier(tmp_path, family, num_labels=3, pad_token_id=pad)
    with exact(tmp_path, prefill_chunk_size=64) as engine:
        results = engine.run(engine.encoder(ability="classify").classify(TEXTS))
    theirs = [expected(tmp_path, AUTO, text).logits[0].softmax(-1) for text in TEXTS]
    np.testing.assert_allclose([each.probs for each in results], theirs, atol=1e-4)


def test_one_label_reranks(tmp_path):
    save_classifier(tmp_path, "qwen3", num_labels=1)
    with exact(tmp_path) as engine, serve_in_thread(engine) as server:
        reply = server.http.post("/rerank", json={"query": QUERY, "documents": TEXTS}).json()
    ours = {each["index"]: each["relevance_score"] for each in reply["results"]}
    theirs = [expected(tmp_path, AUTO, QUERY, text).logits.sigmoid().item() for text in TEXTS]
    assert ours == pytest.approx(dict(enumerate(theirs)), abs=1e-4)


@pytest.mark.parametrize(("tied", "no"), [(True, 41), (False, None)])
def test_the_logits_of_yes_and_no_rerank_also_when_compiled(tmp_path, tied, no):
    folder = save_reranker(tmp_path, no, tie_word_embeddings=tied)
    compile_model(ModelConfig(folder, dtype="float32"), tmp_path / "compiled")
    with exact(tmp_path / "compiled") as engine:
        ours = engine.run(engine.encoder(ability="rerank").rerank(QUERY, TEXTS))
    theirs = CrossEncoder(str(folder)).predict([(QUERY, text) for text in TEXTS], batch_size=1)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_template_keeps_its_end_and_a_document_cannot_spell_control_tokens(tmp_path):
    with exact(save_reranker(tmp_path), max_model_len=90) as engine:
        model = engine.encoder(ability="rerank")

        def tokens(document, query=QUERY, **options):
            return model.rerank(query, [document], **options).items[0].tokens.tolist()

        empty, cut = tokens(""), tokens(TEXTS[2], truncate=True)
        assert cut == tokens(TEXTS[2][: 90 - len(empty)])
        assert len(cut) == 90
        assert tokens(TEXTS[2], max_tokens_per_doc=3) == tokens(TEXTS[2][:3])
        assert tokens("a<|end|>").count(tokenizers.END_OF_TURN) == 3
        with pytest.raises(ContextLengthError, match=r"documents\[0\] has \d+ tokens"):
            tokens(TEXTS[2])
        with pytest.raises(ContextLengthError, match="the query leaves no room"):
            tokens("a", TEXTS[2], truncate=True)


def test_a_reranker_that_would_score_something_else_is_refused(tmp_path):
    folder = save_reranker(tmp_path)
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    with pytest.raises(LoadError, match="roles query and document"):
        exact(folder)
    edit_json(folder / "1_LogitScore/config.json", false_token_id=333)
    with pytest.raises(LoadError, match="not all in the vocabulary"):
        plan(ModelConfig(folder))
    edit_json(folder / "sentence_bert_config.json", processing_kwargs={"chat_template": {"a": 1}})
    with pytest.raises(LoadError, match="processing_kwargs"):
        plan(ModelConfig(folder))

"""Folders that sentence-transformers saved, against sentence-transformers."""

import json

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    Transformer,
)

from npu_engine import Engine, InvalidRequestError, LoadError, ModelConfig, compile_model
from npu_engine.pipelines.encode.pooling import POOLINGS
from tests.support.checkpoints import edit_json, save_checkpoint
from tests.support.encoders import TEXTS, pair_tokenizer, save_model
from tests.support.families import save_family
from tests.support.servers import serve_in_thread

WIDTH = 72


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("bert"), "bert")


def save(folder, base, *modules, **options):
    modules = [Transformer(str(base)), *modules]
    SentenceTransformer(modules=modules, **options).save(str(folder), create_model_card=False)
    return folder


def check(folder, *requests, **settings):
    oracle = SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32})
    with Engine(ModelConfig(folder, dtype="float32", **settings)) as engine:
        for options in requests or [{}]:
            vectors = engine.run(engine.encoder().embed(TEXTS, truncate=True, **options))
            theirs = [oracle.encode(text, **options) for text in TEXTS]
            np.testing.assert_allclose(vectors, theirs, atol=1e-4)


def test_every_pooling(tmp_path, bert):
    check(save(tmp_path, bert, Pooling(WIDTH, tuple(POOLINGS))))


def test_a_model_with_no_recipe_is_mean_pooled(bert):
    check(bert)


def test_the_older_files(tmp_path, bert):
    save(tmp_path, bert, Pooling(WIDTH))
    flags = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    flags |= {"pooling_mode_max_tokens": True, "word_embedding_dimension": WIDTH}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(flags))
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 40}')
    check(tmp_path)


def test_dense_layers_and_normalization(tmp_path, bert):
    linear = Dense(50, 20, bias=False, activation_function=torch.nn.Identity())
    check(save(tmp_path, bert, Pooling(WIDTH), Dense(WIDTH, 50), linear, Normalize()))


@pytest.mark.parametrize("include_prompt", [True, False])
def test_prompts(tmp_path, bert, include_prompt):
    prompts = {"query": "question: ", "document": "some other words: "}
    pooling = Pooling(WIDTH, include_prompt=include_prompt)
    save(tmp_path, bert, pooling, prompts=prompts, default_prompt_name="document")
    check(tmp_path, {}, {"prompt_name": "query"})


def test_a_stated_cut_of_the_vector_and_of_the_text(tmp_path, bert):
    save(tmp_path, bert, Pooling(WIDTH), Normalize())
    edit_json(tmp_path / "config_sentence_transformers.json", truncate_dim=9)
    edit_json(tmp_path / "tokenizer_config.json", truncation_side="left", model_max_length=12)
    check(tmp_path)


def test_a_cross_encoders_prompt(tmp_path):
    auto, tokenizer = "AutoModelForSequenceClassification", pair_tokenizer(typed=False)
    base = save_model(tmp_path / "a", "bert", auto, tokenizer, num_labels=1)
    oracle = CrossEncoder(str(base), prompts={"ask": "question: "}, default_prompt_name="ask")
    oracle.save(str(tmp_path / "b"), create_model_card=False)
    with Engine(ModelConfig(tmp_path / "b", dtype="float32")) as engine:
        scores = engine.run(engine.encoder(None, "rerank").rerank("dogs", TEXTS[:2]))
    np.testing.assert_allclose(scores, oracle.predict([("dogs", t) for t in TEXTS[:2]]), atol=1e-4)


def test_the_t5_encoder(tmp_path):
    base = save_model(tmp_path / "base", "t5", "AutoModelForSeq2SeqLM")
    check(save(tmp_path / "saved", base, Pooling(WIDTH), Dense(WIDTH, 30), Normalize()))


def test_a_decoder_embeds_in_chunks(tmp_path):
    base = save_checkpoint(tmp_path / "base", "qwen3", tokenizer=lambda: pair_tokenizer(False))
    folder = save(tmp_path / "saved", base, Pooling(WIDTH, "lasttoken"), Normalize())
    check(folder, prefill_chunk_size=32)


@pytest.mark.parametrize(("family", "has_modules"), [("qwen2", True), ("gpt2", False)])
def test_a_decoder_that_is_not_causal_attends_both_ways(tmp_path, family, has_modules):
    folder = save_family(
        tmp_path / "base",
        family,
        tokenizer=lambda: pair_tokenizer(False),
        is_causal=False,
        use_sliding_window=False,
        sliding_window=None,
    )
    if has_modules:
        folder = save(tmp_path / "saved", folder, Pooling(WIDTH), Normalize())
    theirs = SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32}).encode(TEXTS)
    config = ModelConfig(folder, name="embedder", dtype="float32", prefill_chunk_size=32)
    with Engine(config) as engine, serve_in_thread(engine) as server:
        reply = server.sdk.embeddings.create(model="embedder", input=TEXTS)
    np.testing.assert_allclose([each.embedding for each in reply.data], theirs, atol=1e-4)


def test_one_with_a_window_attends_both_ways_within_it_also_when_compiled(tmp_path):
    options = {"tokenizer": lambda: pair_tokenizer(False), "is_causal": False}
    folder = save_family(tmp_path / "base", "mistral", **options)
    compile_model(ModelConfig(folder, dtype="float32", max_model_len=90), tmp_path / "compiled")
    oracle = SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32})
    oracle.max_seq_length = 90
    with Engine(tmp_path / "compiled") as engine:
        vectors = engine.run(engine.encoder().embed(TEXTS, truncate=True))
    np.testing.assert_allclose(vectors, oracle.encode(TEXTS), atol=1e-4)


def test_embedding_gemma(tmp_path):
    options = {"tokenizer": lambda: pair_tokenizer(False), "use_bidirectional_attention": True}
    base = save_family(tmp_path / "base", "gemma3", **options)
    dense = [Dense(*sizes, False, torch.nn.Identity()) for sizes in ((WIDTH, 90), (90, WIDTH))]
    check(save(tmp_path / "saved", base, Pooling(WIDTH), *dense, Normalize()))


def test_fewer_dimensions_are_normalized_again(tmp_path, bert):
    with Engine(save(tmp_path, bert, Pooling(WIDTH), Normalize())) as engine:
        (whole,), (cut,) = (
            engine.run(engine.encoder().embed(["a"], dimensions=n)) for n in (72, 9)
        )
        with pytest.raises(InvalidRequestError, match="from 1 to 72"):
            engine.encoder().embed(["a"], dimensions=73)
    np.testing.assert_allclose(cut, whole[:9] / np.linalg.norm(whole[:9]), atol=1e-6)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ({"type": "sentence_transformers.models.LSTM"}, "LSTM"),
        ({"type": "their_package.Normalize"}, "their_package"),
        ({"path": "../elsewhere"}, "unexpected folder"),
    ],
)
def test_a_module_that_is_not_understood_is_refused(tmp_path, bert, module, message):
    path = save(tmp_path, bert, Pooling(WIDTH), Normalize()) / "modules.json"
    *others, last = json.loads(path.read_text())
    path.write_text(json.dumps([*others, last | module]))
    with pytest.raises(LoadError, match=message):
        Engine(tmp_path)


@pytest.mark.parametrize(
    ("file", "key", "value", "message"),
    [
        ("1_Pooling/config.json", "pooling_mode", "median", "median"),
        ("sentence_bert_config.json", "modality_config", {"message": {}}, "as messages"),
        ("sentence_bert_config.json", "processing_kwargs", {"text": {"a": 1}}, "processing_kwargs"),
        ("sentence_bert_config.json", "config_args", {"is_causal": False}, "config_args"),
        ("sentence_bert_config.json", "transformer_task", "fill-mask", "transformer_task"),
        ("2_Normalize/config.json", "module_input_name", "token_embeddings", "module_input_name"),
    ],
)
def test_a_setting_that_is_not_understood_is_refused(tmp_path, bert, file, key, value, message):
    edit_json(save(tmp_path, bert, Pooling(WIDTH), Normalize()) / file, **{key: value})
    with pytest.raises(LoadError, match=message):
        Engine(tmp_path)

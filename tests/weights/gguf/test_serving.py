"""GGUF files behind the engine's public API."""

import gc
import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer

from npu_engine import Engine, ModelConfig, SamplingParams, compile_model
from tests.support.oracle import logprob_errors, random_prompt
from tests.weights.gguf.files import contents, open_gguf, rewrite
from tests.weights.gguf.originals import ORIGINALS, TEXTS

EXACT = {"dtype": "float32"}


def test_a_decoder_and_an_adapter_of_its_original_match_transformers(converted, tmp_path):
    original = ORIGINALS["llama"].build()
    config = ModelConfig(converted / "llama.gguf", name="m", enable_lora=True, **EXACT)
    with Engine(config) as engine:
        assert max(logprob_errors(engine, original, random_prompt(40))) < 1e-4
        lora = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
        (adapted := get_peft_model(original, lora)).save_pretrained(tmp_path)
        engine.load_adapter("a", str(tmp_path))
        assert max(logprob_errors(engine, adapted, random_prompt(40), model="a")) < 1e-4


def test_an_artifact_of_a_traced_decoder_needs_no_file(converted, tmp_path):
    path = shutil.copy(converted / "granite4.gguf", tmp_path / "m.gguf")
    compile_model(ModelConfig(path, **EXACT), tmp_path / "artifact")
    path.unlink()
    with Engine(tmp_path / "artifact") as engine:
        assert max(logprob_errors(engine, ORIGINALS["granite4"].build(), random_prompt(40))) < 1e-4
        reply = engine.chat([{"role": "user", "content": "hi"}], SamplingParams(max_tokens=2))
        assert reply.token_ids


def test_an_embedder_pools_as_its_file_says(converted):
    with Engine(ModelConfig(converted / "xlm-roberta.gguf", **EXACT)) as engine:
        encoder = engine.encoder()
        (vector,) = engine.run(encoder.embed([TEXTS[3]]))
    ids = json.loads((converted / "xlm-roberta.json").read_text())["texts"][3]
    with torch.no_grad():
        first = ORIGINALS["xlm-roberta"].build()(torch.tensor([ids]))[0][0, 0]
    np.testing.assert_allclose(vector, first / first.norm(), atol=1e-5)


def test_qwen3s_reranker_scores_yes_against_no(converted):
    path, query, document = converted / "qwen3-reranker.gguf", "the dog", "a {query} fox"
    with Engine(ModelConfig(path, **EXACT)) as engine:
        (score,) = engine.run(engine.encoder(ability="rerank").rerank(query, [document]))
    prompt = contents(path)[0]["tokenizer.chat_template.rerank"][0]
    checkpoint = open_gguf(path)
    tokenizer = Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
    ids = tokenizer.encode(prompt.format(query=query, document=document), add_special_tokens=False)
    with torch.no_grad():
        logits = ORIGINALS["qwen3-reranker"].build()(torch.tensor([ids.ids])).logits[0, -1]
    yes, _ = logits[[tokenizer.token_to_id("yes"), tokenizer.token_to_id("no")]].softmax(0)
    assert score == pytest.approx(yes.item(), abs=1e-5)


def test_embedding_gemma_keeps_its_dense_layers(converted, tmp_path):
    widen, narrow = (np.random.default_rng(0).random(s, np.float32) for s in ((9, 32), (32, 9)))
    tensors = {"dense_2.weight": widen, "dense_3.weight": narrow - 0.5}
    path = rewrite(converted / "gemma-embedding.gguf", tmp_path / "m.gguf", tensors=tensors)
    ids = list(range(5, 25))
    with Engine(ModelConfig(path, **EXACT)) as engine:
        (vector,) = engine.run(engine.encoder().embed([ids]))
    with torch.no_grad():
        mean = ORIGINALS["gemma-embedding"].build()(torch.tensor([ids]))[0][0].mean(0).numpy()
    expected = (narrow - 0.5) @ widen @ mean
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=1e-5)


def test_recommended_sampling_is_kept(converted, tmp_path):
    keys = {"general.sampling.temp": 0.6, "general.sampling.top_k": 20}
    checkpoint = open_gguf(rewrite(converted / "llama.gguf", tmp_path / "m.gguf", keys))
    expected = {"temperature": 0.6, "top_k": 20, "eos_token_id": [1, 2]}
    assert checkpoint.settings("generation_config.json") == expected


def test_the_temporary_folder_goes_with_the_checkpoint(converted):
    checkpoint = open_gguf(converted / "llama.gguf")
    assert (folder := checkpoint.folder).is_dir()
    del checkpoint
    gc.collect()
    assert not folder.exists()


def _dequantizes(ggml_type):
    try:
        gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[ggml_type][1], np.uint8), ggml_type)
    except NotImplementedError:
        return False
    return True


def test_every_type_that_the_package_dequantizes_gives_its_values(converted, tmp_path):
    """Through the rows' permutation too. The shape is not the model's, which is checked later."""
    types = list(filter(_dequantizes, GGMLQuantizationType))
    assert len(types) > 20
    for ggml_type in types:
        shape = gguf.quant_shape_to_byte_shape((16, 256), ggml_type)
        data = np.random.default_rng(0).integers(0, 60, shape, np.uint8)  # So scales are finite.
        tensors = {"blk.0.attn_k.weight": (data, ggml_type)}
        checkpoint = open_gguf(rewrite(converted / "llama.gguf", tmp_path / "m.gguf", {}, tensors))
        rows = [head + n for head in (0, 8) for n in (0, 2, 4, 6, 1, 3, 5, 7)]
        expected = torch.from_numpy(gguf.dequantize(data, ggml_type)[rows]).float()
        assert torch.equal(
            checkpoint.load("model.layers.0.self_attn.k_proj.weight").float(), expected
        )

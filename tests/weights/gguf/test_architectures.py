"""Each file that llama.cpp's converter wrote gives back the model that it was made from."""

import pytest
import torch
import transformers
from safetensors.torch import save_file

from npu_engine.weights.gguf.architectures import ARCHITECTURES
from npu_engine.weights.gguf.header import read_header
from tests.weights.gguf.files import contents, open_gguf, parts_of, rewrite
from tests.weights.gguf.originals import DECODERS, EMBEDDERS, ORIGINALS, VOCAB_SIZE

# Longer than the windows, and than the contexts that RoPE is scaled from.
TOKENS = torch.randint(5, VOCAB_SIZE, (1, 40), generator=torch.Generator().manual_seed(0))


def in_transformers(checkpoint, model_class, folder):
    """The checkpoint as it is presented, which transformers must find complete."""
    tensors = {name: checkpoint.load(name).float().clone() for name in checkpoint.tensor_files}
    assert all(checkpoint.header(name).shape == tensor.shape for name, tensor in tensors.items())
    save_file({name: t.contiguous() for name, t in tensors.items()}, folder / "model.safetensors")
    checkpoint.config().save_pretrained(folder)
    model, report = model_class.from_pretrained(
        folder,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not [name for name in report["missing_keys"] if "pooler" not in name]
    assert not report["unexpected_keys"]
    return model


@pytest.mark.parametrize("name", [*DECODERS, *EMBEDDERS, "xlm-roberta-reranker"])
def test_a_file_computes_what_its_original_does(converted, tmp_path, name):
    checkpoint, original = open_gguf(*parts_of(converted, name)), ORIGINALS[name].build()
    kind = getattr(transformers, checkpoint.architecture) if name in DECODERS else type(original)
    restored = in_transformers(checkpoint, kind, tmp_path)
    with torch.no_grad():
        torch.testing.assert_close(restored(TOKENS)[0], original(TOKENS)[0], atol=2e-5, rtol=0)


@pytest.mark.parametrize(("name", "layers"), [("gemma2", 46), ("gemma3", 62)])
def test_the_largest_gemmas_scale_queries_by_their_width(converted, tmp_path, name, layers):
    source = converted / f"{name}.gguf"
    norm = contents(source)[1]["blk.0.attn_norm.weight"]
    tensors = {f"blk.{layer}.attn_norm.weight": norm for layer in range(layers)}
    path = rewrite(source, tmp_path / "m.gguf", {f"{name}.block_count": layers}, tensors)
    config = open_gguf(path).config()
    assert config.query_pre_attn_scalar == config.hidden_size // 4 != config.head_dim


def test_blocks_that_only_draft_tokens_are_left_out(converted, tmp_path):
    source = converted / "qwen35.gguf"
    keys = {"qwen35.block_count": 3, "qwen35.nextn_predict_layers": 1}
    keys["qwen35.attention.recurrent_layers"] = [True, False, False]
    tensors = {"blk.2.nextn.enorm.weight": contents(source)[1]["output_norm.weight"]}
    drafting, plain = (
        open_gguf(rewrite(source, tmp_path / "m.gguf", keys, tensors)),
        open_gguf(source),
    )
    assert drafting.raw_config == plain.raw_config
    assert drafting.tensor_files.keys() == plain.tensor_files.keys()


def test_every_architecture_has_a_fixture(converted):
    stated = {read_header(p).metadata.get("general.architecture") for p in converted.glob("*.gguf")}
    assert stated >= {*ARCHITECTURES}

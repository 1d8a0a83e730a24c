"""Each file that llama.cpp's converter wrote gives back the model that it was made from."""

import pytest
import torch
import transformers
from safetensors.torch import save_file

from npu_engine.weights.gguf.architectures import ARCHITECTURES
from npu_engine.weights.gguf.header import read_header
from tests.weights.gguf.files import open_gguf, parts_of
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


def test_every_architecture_has_a_fixture(converted):
    stated = {read_header(p).metadata.get("general.architecture") for p in converted.glob("*.gguf")}
    assert stated >= {*ARCHITECTURES}

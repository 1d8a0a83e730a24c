"""A file that is damaged, inconsistent or unsupported is refused, and the error says why."""

import random
import shutil
import struct
import tracemalloc

import gguf
import numpy as np
import pytest

from npu_engine import Engine, LoadError
from npu_engine.weights.gguf.header import read_header
from tests.weights.gguf.files import open_gguf, parts_of, rewrite

HUGE = struct.pack("<Q", 1 << 60)


def refusal(*paths):
    with pytest.raises(LoadError) as raised:
        open_gguf(*paths).folder  # noqa: B018
    assert paths[0].name in str(raised.value)
    return str(raised.value)


def at(offset, data):
    return lambda file: file[:offset] + data + file[offset + len(data) :]


def after(text, skip, data):
    return lambda file: at(file.index(text) + len(text) + skip, data)(file)


# After a vector's name come its rank (4 bytes), its length (8), its type (4) and its offset.
NORM = b"blk.1.ffn_norm.weight"
DAMAGE = {
    "empty": (lambda _: b"", "cut short"),
    "a web page": (lambda _: b"<!DOCTYPE html><html>", "magic number"),
    "version 1": (at(4, struct.pack("<I", 1)), "version 1"),
    "version 4": (at(4, struct.pack("<I", 4)), "version 4"),
    "tensor count": (at(8, HUGE), f"claims {1 << 60} tensors"),
    "key count": (at(16, HUGE), f"{1 << 60} metadata keys"),
    "string length": (at(24, HUGE), "a length in its header is wrong"),
    "array length": (after(b"tokenizer.ggml.tokens", 8, HUGE), "too many"),
    "nested array": (after(b"tokenizer.ggml.tokens", 4, b"\x09"), "value type 9"),
    "cut header": (lambda file: file[:3000], "cut short"),
    "cut data": (lambda file: file[:-40], "ends before the tensor"),
    "key twice": (lambda f: f.replace(b"ggml.bos_token", b"ggml.eos_token"), "_token_id' twice"),
    "tensor twice": (lambda f: f.replace(NORM, b"blk.0.ffn_norm.weight"), "ffn_norm.weight' twice"),
    "rank": (after(NORM, 0, struct.pack("<I", 1 << 30)), "dimensions"),
    "no elements": (after(NORM, 4, bytes(8)), "of shape [0]"),
    "huge shape": (after(NORM, 4, HUGE), "ends before the tensor 'blk.1.ffn_norm.weight'"),
    "unknown type": (after(NORM, 12, b"\xfa"), "unsupported type 250"),
    "integers": (after(NORM, 12, b"\x1a"), "unsupported type I32"),
    "part of a block": (after(NORM, 12, b"\x0c"), "cannot be Q4_K of shape [32]"),
    "narrower type": (after(NORM, 12, b"\x01"), "does not follow"),
    "offset outside": (after(NORM, 16, HUGE), "does not follow"),
    "overlap": (after(NORM, 16, bytes(8)), "overlaps"),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_damaged_file_is_refused_in_little_memory(converted, tmp_path, fault):
    damage, reason = DAMAGE[fault]
    (path := tmp_path / "m.gguf").write_bytes(damage((converted / "llama.gguf").read_bytes()))
    tracemalloc.start()
    try:
        assert reason in refusal(path)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_a_large_file_does_not_allow_a_large_header(converted, tmp_path):
    path = tmp_path / "m.gguf"
    with path.open("wb") as file:
        file.write(at(24, struct.pack("<Q", 1 << 30))((converted / "llama.gguf").read_bytes()))
        file.truncate(2 << 30)
    assert "header is longer than" in refusal(path)


def test_any_changed_byte_is_read_or_refused(converted, tmp_path):
    source, path, choose = converted / "granitehybrid.gguf", tmp_path / "m.gguf", random.Random(0)
    data, refused = source.read_bytes(), 0
    vocabulary = range(data.index(b"tokenizer.ggml.tokens"), data.index(b"tokenizer.ggml.bos"))
    end = min(tensor.offset for tensor in read_header(source).tensors.values())
    for offset in choose.sample([n for n in range(end) if n not in vocabulary], 200):
        path.write_bytes(at(offset, choose.randbytes(1))(data))
        try:
            checkpoint = open_gguf(path)
            assert all(checkpoint.header(name).is_meta for name in checkpoint.tensor_files)
        except LoadError:
            refused += 1
    assert refused > 100


def test_a_big_endian_file_is_refused(converted, tmp_path):
    path = rewrite(converted / "llama.gguf", tmp_path / "m.gguf", endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in refusal(path)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("general.architecture", "rwkv7", "the architecture 'rwkv7'"),
        ("general.architecture", "clip", "mmproj"),
        ("general.type", "adapter", "--lora-modules"),
        ("general.type", "imatrix", "'general.type' = 'imatrix'"),
        ("general.alignment", 48, "power of two"),
        ("prism.hadamard.version", 1, "'prism.hadamard.version' = 1"),
        ("llama.attention.max_alibi_bias", 8.0, "'llama.attention.max_alibi_bias' = 8.0"),
        ("llama.attention.sliding_window", 64, "'llama.attention.sliding_window' = 64"),
        ("llama.attention.causal", False, "'llama.attention.causal' = False"),
        ("llama.attention.value_length", 8, "'llama.attention.value_length' = 8"),
        ("llama.attention.head_count_kv", [1, 2], "'llama.attention.head_count_kv' = [1, 2]"),
        ("llama.attention.head_count_kv", 3, "does not divide 4"),
        ("llama.attention.head_count", 0, "head_count' is 0"),
        ("llama.attention.head_count", "4", "where int is expected"),
        ("llama.attention.key_length", 1 << 30, "key_length' is 1073741824"),
        ("llama.attention.layer_norm_rms_epsilon", None, "epsilon' is missing"),
        ("llama.rope.dimension_count", 8, "'llama.rope.dimension_count' = 8"),
        ("llama.rope.freq_base", float("nan"), "not finite"),
        ("llama.rope.scaling.type", "yarn", "'llama.rope.scaling.type' = 'yarn'"),
        ("llama.pooling_type", 4, "'llama.pooling_type' = 4"),
        ("llama.block_count", 3, "counts blk.2, which is missing"),
        ("llama.block_count", 1 << 20, "block_count"),
        ("llama.block_count", 1, "the tensor 'blk.1.attn_k.weight' and 8 more"),
        ("llama.embedding_length", 64, "contradicts token_embd.weight"),
        ("llama.feed_forward_length", 64, "feed_forward_length' contradicts"),
        ("tokenizer.ggml.model", "rwkv", "'tokenizer.ggml.model' = 'rwkv'"),
        ("tokenizer.ggml.pre", "jais", "'tokenizer.ggml.pre' = 'jais'"),
        ("tokenizer.ggml.pre", None, "how its tokenizer splits words"),
        ("tokenizer.ggml.add_space_prefix", True, "add_space_prefix' = True"),
        ("tokenizer.ggml.dna_auto_tags", True, "dna_auto_tags' = True"),
        ("tokenizer.ggml.eos_token_id", 400, "there are 400 tokens"),
        ("tokenizer.ggml.token_type", [1, 1], "not a list of 400 values"),
        ("tokenizer.ggml.tokens", ["a"] * 400, "holds 'a' twice"),
        ("tokenizer.ggml.merges", ["no such"], "the merge 'no such'"),
    ],
)
def test_a_key_that_cannot_be_honoured_is_named(converted, tmp_path, key, value, reason):
    assert reason in refusal(rewrite(converted / "llama.gguf", tmp_path / "m.gguf", {key: value}))


@pytest.mark.parametrize(
    ("name", "shape", "reason"),
    [
        ("blk.0.attn_q.scale", (1,), "the tensor 'blk.0.attn_q.scale'"),
        ("blk.0.attn_q.bias", (64,), "q_proj.bias"),
        ("blk.1.ffn_up.weight", None, "lacks the tensor model.layers.1.mlp.up_proj.weight"),
        ("blk.1.attn_v.weight", (16, 32), r"v_proj.weight is .* \[16, 32\]"),
        ("blk.1.attn_k.weight", (7, 32), "k_proj.weight in m.gguf"),
        ("token_embd.weight", None, "lacks the tensor token_embd.weight"),
        ("token_embd.weight", (9, 32), "for 9 embeddings"),
        ("rope_freqs.weight", (3,), "rope_freqs.weight has the shape"),
    ],
)
def test_a_missing_extra_or_misshapen_tensor_is_named(converted, tmp_path, name, shape, reason):
    tensors = {name: shape and np.ones(shape, np.float32)}
    with pytest.raises(LoadError, match=reason):
        Engine(rewrite(converted / "llama.gguf", tmp_path / "m.gguf", tensors=tensors))


def test_a_bert_reranker_has_lost_its_pooler(converted):
    assert "left out its pooler" in refusal(converted / "bert-reranker.gguf")


def test_parts_must_be_one_whole_model(converted, tmp_path):
    first, second, third = parts_of(converted, "mixtral")
    assert "is part 1 of 3, not 1 of 2" in refusal(first, second)
    assert "is part 2 of 3, not 1 of 1" in refusal(second)
    assert "is part 3 of 3, not 2 of 3" in refusal(first, third, second)
    other = tmp_path / "other.gguf"
    other.write_bytes(after(b"split.tensors.count", 4, b"\x63")(third.read_bytes()))
    assert "differ in split.tensors.count" in refusal(first, second, other)
    other.write_bytes(after(b"split.no", 4, b"\x02")(second.read_bytes()))
    assert "repeats the tensor" in refusal(first, second, other)
    with pytest.raises(LoadError, match=r"gone\.gguf"):
        open_gguf(first, second, tmp_path / "gone.gguf")


def test_a_file_that_is_cut_after_it_was_opened_is_an_error(converted, tmp_path):
    checkpoint = open_gguf(path := shutil.copy(converted / "llama.gguf", tmp_path / "m.gguf"))
    path.write_bytes(b"")
    with pytest.raises(LoadError, match="cut short"):
        checkpoint.tensor("model.norm.weight")

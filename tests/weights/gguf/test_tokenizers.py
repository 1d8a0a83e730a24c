import json

import gguf
import pytest
from gguf import TokenType
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer as Backend

from npu_engine.text.tokenizer import Tokenizer
from npu_engine.weights.gguf.tokenizer.files import TokenizerFiles
from npu_engine.weights.gguf.tokenizer.splits import SPLITS
from tests.support import tokenizers
from tests.support.oracle import REAL_MODEL
from tests.weights.gguf.files import open_gguf, rewrite
from tests.weights.gguf.originals import TEXTS, VOCAB_SIZE


def tokenizer_of(path):
    checkpoint = open_gguf(path)
    return Tokenizer(checkpoint, checkpoint.config())


def stated(tokens, types=None, **keys):
    """A file's metadata, for a byte-level vocabulary unless `keys` say otherwise."""
    keys = {"model": "gpt2", "pre": "gpt-2", "merges": [], "tokens": tokens} | keys
    keys["token_type"] = list(map(int, types or [TokenType.NORMAL] * len(tokens)))
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def backend_of(metadata, architecture="llama"):
    files = TokenizerFiles(metadata, architecture, 1 << 20)
    return Backend.from_str(json.dumps(files.tokenizer()))


@pytest.mark.parametrize(
    "name",
    ["llama", "llama-biases", "mistral", "gemma3", "gemma4", "bert", "roberta", "xlm-roberta"],
)
def test_ids_are_those_of_the_original_tokenizer(converted, name):
    tokenizer = tokenizer_of(converted / f"{name}.gguf")
    original = json.loads((converted / f"{name}.json").read_text())
    assert [tokenizer.encode(text).ids for text in TEXTS] == original["texts"]
    if "bert" in name:
        pair = tokenizer.frame(*tokenizer.encode_bare(TEXTS[2:4]))
        assert pair.ids == original["pair"]["input_ids"]
        assert pair.type_ids == original["pair"]["token_type_ids"]


@pytest.mark.parametrize("name", ["llama", "llama-biases", "gemma3", "gemma4"])
def test_tokens_spell_the_text_again(converted, name):
    tokenizer, text = tokenizer_of(converted / f"{name}.gguf"), "Zoë  paid\n\n 12 € 🦙"
    first, *others = ids = tokenizer.encode(text, add_special_tokens=False).ids
    spelled = tokenizer.opening_bytes(first) + b"".join(map(tokenizer.token_bytes, others))
    assert tokenizer.decode(ids) == spelled.decode() == text


def test_the_padding_of_a_vocabulary_spells_nothing(converted):
    assert tokenizer_of(converted / "llama.gguf").token_bytes(VOCAB_SIZE - 1) == b""


def test_a_real_vocabulary_gives_the_ids_of_its_tokenizer_json():
    folder = snapshot_download(REAL_MODEL, allow_patterns=["tokenizer*.json", "config.json"])
    original = Backend.from_file(f"{folder}/tokenizer.json")
    tokens = [original.id_to_token(id_) for id_ in range(original.get_vocab_size())]
    added = original.get_added_tokens_decoder()
    types = [TokenType.CONTROL if n in added else TokenType.NORMAL for n in range(len(tokens))]
    merges = gguf.SpecialVocab(folder, load_merges=True).merges
    rebuilt = backend_of(stated(tokens, types, pre="smollm", merges=merges))
    for text in [*TEXTS, "<|im_start|>user\n  12 3<|im_end|>\n"]:
        assert rebuilt.encode(text).ids == original.encode(text).ids


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("gpt-2", ["I", "'", "LL", " payNow", " 12345", "!/", "\n"]),
        ("smollm", ["I", "'", "LL", " payNow", " ", *"12345", "!/", "\n"]),
        ("llama-bpe", ["I", "'LL", " payNow", " ", "123", "45", "!/\n"]),
        ("qwen2", ["I", "'LL", " payNow", " ", *"12345", "!/\n"]),
        ("tekken", ["I", "'LL", " pay", "Now", " ", *"12345", "!/\n"]),
        ("gpt-4o", ["I'LL", " pay", "Now", " ", "123", "45", "!/\n"]),
    ],
)
def test_each_name_splits_words_its_own_way(pre, words):
    text, backend = "".join(words), backend_of(stated(["a"], pre=pre, add_bos_token=False))
    assert [
        text[start:end] for _, (start, end) in backend.pre_tokenizer.pre_tokenize_str(text)
    ] == words


def test_every_split_loses_nothing():
    for pre in SPLITS:
        backend = backend_of(stated(["a"], pre=pre, add_bos_token=False))
        for text in TEXTS:
            words = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]
            assert backend.decoder.decode(words) == text


def test_phi3_starts_anew_after_an_added_token():
    tokens = ["<unk>", "<s>", "</s>", "▁", "a", "▁a", "<|user|>"]
    types = [
        TokenType.UNKNOWN,
        *[TokenType.CONTROL] * 2,
        *[TokenType.NORMAL] * 3,
        TokenType.CONTROL,
    ]
    metadata = stated(tokens, types, model="llama", scores=[0.0] * 7)
    assert backend_of(metadata, "phi3").encode("<|user|>\na").ids == [1, 6, 5]
    assert backend_of(metadata, "llama").encode("<|user|>a").ids == [1, 6, 4]


@pytest.mark.parametrize(
    ("controls", "keys", "ends"),
    [
        (["<|im_start|>", "<|im_end|>", "<|endoftext|>"], {}, ["<|im_end|>", "<|endoftext|>"]),
        (["<|end|>", "<|user|>"], {}, ["<|end|>"]),
        (["<|end|>", "<|return|>", "<|call|>"], {}, ["<|return|>", "<|call|>"]),
        (list("ABCD"), {"eos_token_id": 0, "eot_token_id": 1, "eom_token_id": 3}, list("ABD")),
    ],
)
def test_end_tokens_are_named_or_known_by_their_text(controls, keys, ends):
    # Qwen's vocabulary has "</s>" as an ordinary token, and Gemma's as an HTML tag.
    for kind in (TokenType.NORMAL, TokenType.USER_DEFINED):
        tokens, types = [*controls, "</s>"], [*[TokenType.CONTROL] * len(controls), kind]
        files = TokenizerFiles(stated(tokens, types, **keys), "llama", 9)
        assert [tokens[id_] for id_ in files.end_tokens] == ends


def test_a_role_does_not_make_an_ordinary_token_special(converted, tmp_path):
    plain = tokenizer_of(converted / "llama.gguf")
    keys = {"tokenizer.ggml.padding_token_id": plain.token_id("e")}
    padded = tokenizer_of(rewrite(converted / "llama.gguf", tmp_path / "m.gguf", keys))
    assert padded.encode(TEXTS[3]).ids == plain.encode(TEXTS[3]).ids
    assert padded.special_tokens == plain.special_tokens


def test_a_file_may_have_several_templates(converted, tmp_path):
    keys = {"tokenizer.chat_template.tool_use": "With {{ tools | length }} tool"}
    tokenizer = tokenizer_of(rewrite(converted / "llama.gguf", tmp_path / "m.gguf", keys))
    messages, tool = [{"role": "user", "content": "hi"}], {"name": "f"}
    expected = tokenizers.byte_level().apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True
    )
    assert tokenizer.render_chat(messages) == expected
    assert tokenizer.render_chat(messages, tools=[tool]) == "With 1 tool"


def test_the_model_type_does_not_choose_the_tokenizer(converted):
    """AutoTokenizer gives every Qwen2 that model's own splitting."""
    ids = [tokenizer_of(converted / f"{n}.gguf").encode(TEXTS[4]).ids for n in ("llama", "qwen2")]
    assert ids[0] == ids[1]

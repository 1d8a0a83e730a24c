"""Writes fixtures/converted.tar.xz with llama.cpp's converter.

    python -m tests.weights.gguf.make_fixtures LLAMA_CPP_SOURCE

It needs sentencepiece and protobuf, as the converter does.
"""

import importlib
import json
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import sentencepiece
import transformers
from tokenizers import pre_tokenizers

from tests.support import tokenizers
from tests.support.checkpoints import edit_json
from tests.weights.gguf.originals import ORIGINALS, TEXTS, VOCAB_SIZE

ARCHIVE = Path(__file__).parent / "fixtures" / "converted.tar.xz"
CORPUS = [*tokenizers.CORPUS, "yes no yes no yes no", *TEXTS[2:5]]


def byte_level(folder):
    tokenizer = tokenizers.byte_level()
    tokenizer.add_tokens(["<tool_call>"])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|end|>"]})
    tokenizer = tokenizer.train_new_from_iterator(CORPUS * 9 + ["yes", "no"] * 99, 380)
    tokenizer.save_pretrained(folder)


def roberta(folder):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    empty = transformers.RobertaTokenizer({t: n for n, t in enumerate(special + alphabet)}, [])
    empty.train_new_from_iterator(CORPUS, 380).save_pretrained(folder)


def wordpiece(folder):
    transformers.BertTokenizer().train_new_from_iterator(CORPUS, 200).save_pretrained(folder)


def _train(folder, name, tokenizer_class, settings, **options):
    with (folder / name).open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS), model_writer=file, minloglevel=2, **options
        )
    settings = {"tokenizer_class": tokenizer_class, "chat_template": tokenizers.TEMPLATE} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


_BPE = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}


def sentencepiece_bpe(folder):
    settings = {"add_bos_token": True, "legacy": False}
    _train(folder, "tokenizer.model", "LlamaTokenizer", settings, vocab_size=380, **_BPE)


def gemma(folder, symbols=("\n\n", "\n", "▁▁▁", "▁▁")):
    """transformers ranks the symbols by id, and SentencePiece takes the longest that fits."""
    ids = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3}
    options = _BPE | ids | {"eos_piece": "<eos>", "bos_piece": "<bos>", "add_dummy_prefix": False}
    options |= {"user_defined_symbols": ["<mask>", *symbols]}
    settings = {"add_bos_token": True, "bos_token": "<bos>", "eos_token": "<eos>"}
    settings["added_tokens_decoder"] = {
        id_: {"content": text, "normalized": False, "special": False}
        for id_, text in enumerate(symbols, 5)
    }
    _train(folder, "tokenizer.model", "GemmaTokenizer", settings, vocab_size=VOCAB_SIZE, **options)


def unigram(folder):
    _train(folder, "sentencepiece.bpe.model", "XLMRobertaTokenizer", {}, vocab_size=70)
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)


def _as_json(write):
    """As a model that was published without SentencePiece's own file."""

    def write_json(folder):
        write(folder)
        transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
        (folder / "tokenizer.model").unlink()

    return write_json


TOKENIZERS = {
    **{write.__name__: write for write in (byte_level, roberta, wordpiece, gemma, unigram)},
    "sentencepiece": sentencepiece_bpe,
    "sentencepiece_json": _as_json(sentencepiece_bpe),
    "gemma_json": _as_json(partial(gemma, symbols=())),
}


def save_original(folder, original):
    """Returns what its own tokenizer makes of each text, and of a pair."""
    folder.mkdir()
    TOKENIZERS[original.tokenizer](folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    original.build().save_pretrained(folder)
    edit_json(folder / "config.json", **original.stated)
    if original.pooling:
        pooling = {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}
        (folder / "modules.json").write_text(json.dumps([pooling]))
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text(
            json.dumps({"pooling_mode": original.pooling})
        )
    return {
        "texts": tokenizer(TEXTS).input_ids,
        "pair": dict(tokenizer(*TEXTS[2:4], return_token_type_ids=True)),
    }


def main(source):
    sys.path[:0] = [source, f"{source}/gguf-py"]
    conversion, gguf = map(importlib.import_module, ("conversion", "gguf"))
    # It names a tokenizer by a hash of its output, and cannot know these.
    conversion.base.TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
    with tempfile.TemporaryDirectory() as work:
        converted = Path(work, "converted")
        converted.mkdir()
        for name, original in ORIGINALS.items():
            folder = Path(work, name)
            ids = save_original(folder, original)
            (converted / f"{name}.json").write_text(json.dumps(ids))
            converter = conversion.get_model_class(original.model_class)
            converter.no_mtp = True
            file = converted / f"{name}.gguf"
            converter(folder, gguf.LlamaFileType.ALL_F32, file, **original.options).write()
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(converted.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    main(sys.argv[1])

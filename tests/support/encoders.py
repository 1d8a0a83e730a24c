"""Small random encoders and encoder-decoders, written by transformers."""

import json

import torch
import transformers
from tokenizers import processors
from transformers import AutoConfig, GenerationConfig

from tests.support import tokenizers
from tests.support.checkpoints import VOCAB_SIZE

_BERT = {
    "hidden_size": 72,
    "intermediate_size": 106,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": 302,
}
_BART = {
    "d_model": 72,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "encoder_attention_heads": 3,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 106,
    "decoder_ffn_dim": 90,
}
_T5 = {"d_model": 72, "d_kv": 20, "d_ff": 106, "num_layers": 2, "num_decoder_layers": 3}
_ENDS = {"eos_token_id": tokenizers.EOS, "decoder_start_token_id": 2, "forced_eos_token_id": None}
_NO_IDS = dict.fromkeys(f"{name}_token_id" for name in ("pad", "bos", "eos", "cls", "sep"))
SIZES = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "mpnet", "gte", "nomic_bert"), _BERT),
    "modernbert": _BERT | _NO_IDS | {"num_hidden_layers": 3, "local_attention": 22},
    "deberta-v2": {  # As v3 has it.
        **_BERT,
        "relative_attention": True,
        "position_buckets": 32,
        "max_relative_positions": 200,
        "pos_att_type": ["p2c", "c2p"],
        "norm_rel_ebd": "layer_norm",
        "share_att_key": True,
        "position_biased_input": False,
    },
    "distilbert": {"dim": 72, "hidden_dim": 106, "n_layers": 2, "n_heads": 3},
    "t5": _T5 | _ENDS | {"num_heads": 3},
    **dict.fromkeys(("bart", "pegasus"), _BART | _ENDS | {"max_position_embeddings": 320}),
    "whisper": _BART | {"max_source_positions": 300, "max_target_positions": 64},
    "wav2vec2": {
        **_BERT,
        "conv_dim": [24] * 7,
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": 4,
    },
}

TYPED = ("bert", "nomic_bert")  # Those with two segment types.

# From part of a page to more than a partition.
TEXTS = ["hello", "The quick brown fox, named Zoë, jumps over 2 dogs.", "zq" * 140]


def save_model(folder, kind, auto="AutoModel", tokenizer=None, **config):
    torch.manual_seed(0)
    fields = {"vocab_size": VOCAB_SIZE} | SIZES[kind] | config
    model = getattr(transformers, auto).from_config(AutoConfig.for_model(kind, **fields))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
            else:
                # T5 does not scale its scores, but expects its queries to be small.
                is_query = kind == "t5" and name.endswith(".q.weight")
                parameter.normal_(std=0.03 if is_query else 0.14)
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias.normal_()
    model.to(torch.bfloat16).float().save_pretrained(folder)
    (tokenizer or pair_tokenizer(typed=kind in TYPED)).save_pretrained(folder)
    return folder


def answer_logprobs(model, prompt, answer):
    """Of each token of an encoder-decoder's answer, by transformers."""
    oracle = transformers.AutoModelForSeq2SeqLM.from_pretrained(model, dtype=torch.float32)
    given = torch.tensor([[oracle.config.decoder_start_token_id, *answer[:-1]]])
    with torch.no_grad():
        scores = oracle(torch.tensor([prompt]), decoder_input_ids=given).logits[0].log_softmax(-1)
    return scores[range(len(answer)), answer].tolist()


def pair_tokenizer(typed=True):
    tokenizer = tokenizers.byte_level()
    tokenizer.chat_template = None
    tokenizer.add_special_tokens({"mask_token": "<mask>", "pad_token": "</s>"})
    second = ":1" if typed else ""
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A <|end|>",
        pair=f"<s> $A <|end|> $B{second} <|end|>{second}",
        special_tokens=[("<s>", tokenizers.BOS), ("<|end|>", tokenizers.END_OF_TURN)],
    )
    return tokenizer


def save_whisper(folder, multilingual=True, **config):
    """Its window is 6 s."""
    tokenizer = tokenizers.byte_level()
    names = ["endoftext", "startoftranscript", "en", "de", "ja", "translate", "transcribe"]
    names += ["startoflm", "startofprev", "nospeech", "notimestamps"]
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in names]})
    end, start = tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|startoftranscript|>"])
    ids = {"decoder_start_token_id": start, **dict.fromkeys(("pad_token_id", "eos_token_id"), end)}
    config |= {"vocab_size": len(tokenizer) + 301, "bos_token_id": end, **ids}
    save_model(folder, "whisper", "AutoModelForSpeechSeq2Seq", tokenizer, **config)
    GenerationConfig(
        is_multilingual=multilingual,
        alignment_heads=[[1, 0], [2, 0], [2, 1], [30, 1]],
        suppress_tokens=[0, 1, 2, 40],
        **ids,
    ).save_pretrained(folder)
    return folder


def save_wav2vec2(folder, **config):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDEFG"]
    save_model(folder, "wav2vec2", "AutoModelForCTC", vocab_size=len(letters), **config)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    (folder / "vocab.json").write_text(json.dumps({letter: n for n, letter in enumerate(letters)}))
    return folder

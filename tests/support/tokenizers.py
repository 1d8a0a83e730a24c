"""Small tokenizers of the two kinds that decoders use."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

BOS, EOS, END_OF_TURN = 0, 1, 2
SPECIAL = ["<s>", "</s>", "<|end|>"]

CORPUS = [
    "the quick brown fox jumps over the lazy dog and then the dog sleeps in the sun",
    "hello world, this is a small test of a small tokenizer with some other words",
    "user assistant system answer question please stop here now",
]

TEMPLATE = (
    "{% if refusal %}{{ raise_exception(refusal) }}{% endif %}"
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'system' and not loop.first %}"
    "{{ raise_exception('The system message must come first.') }}{% endif %}"
    "{{ message.role }}: {{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    _train(tokenizer, SPECIAL, pre_tokenizers.ByteLevel.alphabet())
    return _wrap(tokenizer)


def sentencepiece():
    """As Llama 2's: a space is "▁", the first is stripped, and unknown characters become bytes."""
    seed = Tokenizer(models.BPE(byte_fallback=True))
    seed.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    _train(seed, SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)], [])
    tokenizer = Tokenizer(seed.model)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = seed.pre_tokenizer
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return _wrap(tokenizer)


def _train(tokenizer, special, alphabet):
    trainer = trainers.BpeTrainer(
        vocab_size=330, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)


def _wrap(tokenizer):
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", BOS)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )

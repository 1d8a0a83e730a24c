"""Small chat templates that write thinking and calls as each model family does."""

from npu_engine import TextModel
from npu_engine.text.tokenizer import Tokenizer
from npu_engine.weights.checkpoint import Checkpoint
from npu_engine.weights.model_files import ModelFiles
from tests.support import tokenizers

_TOOLS = "{% if tools %}Tools: {{ tools | tojson }}<|end|>{% endif %}"
_ARGUMENTS = "{{ call.function.arguments | tojson }}"
_NAME = "{{ call.function.name }}"


def _template(calls, check="", prompt="assistant:"):
    return (
        _TOOLS
        + "{% for message in messages %}"
        + check
        + "{{ message.role }}: {{ message.content }}"
        "{% for call in message.tool_calls or [] %}" + calls + "{% endfor %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}" + prompt + "{% endif %}"
    )


_ONE_CALL = (
    "{% if (message.tool_calls or []) | length > 1 %}{{ raise_exception('One call.') }}{% endif %}"
)
_SHORT_IDS = (
    "{% if message.role == 'tool' and message.tool_call_id | length != 9 %}"
    "{{ raise_exception('An id has nine characters.') }}{% endif %}"
)

# Each has a template, and the markers that are special tokens.
FAMILIES = {
    "plain": (tokenizers.TEMPLATE, []),
    "hermes": (
        _template(
            f'<tool_call>\n{{"name": "{_NAME}", "arguments": {_ARGUMENTS}}}\n</tool_call>',
            prompt="assistant:{% if enable_thinking is false %}<think></think>{% endif %}",
        ),
        [],
    ),
    "llama": (
        _template(f'{{"name": "{_NAME}", "parameters": {_ARGUMENTS}}}', _ONE_CALL),
        ["<|python_tag|>"],
    ),
    "mistral-list": (
        _template(f'[TOOL_CALLS][{{"name": "{_NAME}", "arguments": {_ARGUMENTS}}}]', _SHORT_IDS),
        ["[TOOL_CALLS]"],
    ),
    "mistral-tags": (
        _template(f"[TOOL_CALLS]{_NAME}[ARGS]{_ARGUMENTS}", _SHORT_IDS),
        ["[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"],
    ),
    "harmony": (
        _template(
            f"<|channel|>commentary to=functions.{_NAME}<|message|>{_ARGUMENTS}<|call|>",
            _ONE_CALL,
            "Reasoning: {{ reasoning_effort }}<|start|>assistant",
        ),
        ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|call|>", "<|return|>"],
    ),
}


def tokenizer_of(family):
    template, special = FAMILIES[family]
    is_mistral = family.startswith("mistral")
    tokenizer = tokenizers.sentencepiece() if is_mistral else tokenizers.byte_level()
    tokenizer.add_tokens(special, special_tokens=True)
    tokenizer.chat_template = template
    if family == "harmony":  # <|end|> ends a message there, and not the reply.
        tokenizer.eos_token = "<|return|>"
    return tokenizer


def text_model(folder, tokenizer, end_tokens=(), **options):
    """It has no weights, and can only make prompts."""
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text('{"model_type": "llama"}')
    checkpoint = Checkpoint(ModelFiles(str(folder)))
    loaded = Tokenizer(checkpoint, checkpoint.config())
    return TextModel("model", loaded, len(tokenizer), 4096, end_tokens, None, **options)

"""Small templates for the families with call forms of their own, and a way to reply as one."""

import json

import numpy as np

from npu_engine import SamplingParams
from npu_engine.pipelines.decoding.policy import Finish, Sample
from npu_engine.text.chat.pieces import merge_pieces
from tests.support import tokenizers
from tests.text.families import text_model

Q = '<|"|>'
CALLS_BEGIN, CALL_BEGIN, SEP, CALL_END, CALLS_END = (
    "<\uff5ctool\u2581" + words.replace(" ", "\u2581") + "\uff5c>"
    for words in ("calls begin", "call begin", "sep", "call end", "calls end")
)
_TOOLS = "{% if tools %}Tools: {{ tools | tojson }}<|end|>{% endif %}"
_EACH = "{% for key, value in call.arguments.items() %}"
_COMMA = "{% if not loop.last %},{% endif %}{% endfor %}"


def _template(call="", tools=_TOOLS, prompt=""):
    return (
        tools + "{% for m in messages %}{{ m.role }}: {{ m.content }}"
        "{% for call in (m.tool_calls or []) | map(attribute='function') %}" + call + "{% endfor %}"
        "<|end|>{% endfor %}assistant:" + prompt
    )


# Each has a template, and the markers that are special tokens.
FORMS = {
    "xml": (
        _template(
            "<tool_call>\n<function={{ call.name }}>\n" + _EACH + "<parameter={{ key }}>\n"
            "{{ value }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
        ),
        [],
    ),
    "gemma": (
        _template(
            "<|tool_call>call:{{ call.name }}{{ '{' }}" + _EACH + "{{ key }}:"
            f"{Q}{{{{ value }}}}{Q}{_COMMA}}}<tool_call|>",
            prompt="{% if opens %}<|channel>thought\n{% endif %}",
        ),
        ["<|tool_call>", "<tool_call|>", Q, "<|channel>", "<channel|>", "<|tool_response>"],
    ),
    "python": (_template(), ["<|tool_call_start|>", "<|tool_call_end|>"]),
    "deepseek": (
        _template(
            f"{CALLS_BEGIN}{CALL_BEGIN}function{SEP}"
            "{{ call.name + '\n```json\n' + call.arguments }}\n```" + CALL_END + CALLS_END,
            tools="",
        ),
        [CALLS_BEGIN, CALL_BEGIN, SEP, CALL_END, CALLS_END],
    ),
    "deepseek-3.1": (
        _template(
            CALLS_BEGIN + CALL_BEGIN + "{{ call.name }}" + SEP + "{{ call.arguments | tojson }}",
            tools="",
        ),
        [CALLS_BEGIN, CALL_BEGIN, SEP, CALL_END, CALLS_END],
    ),
    "nemotron": (
        _template(
            '<TOOLCALL>[{"name": "{{ call.name }}", "arguments": {{ call.arguments | tojson }}}]'
        ),
        [],
    ),
    "granite-3": (_template(tools=_TOOLS + "Begin calls with <|tool_call|>."), ["<|tool_call|>"]),
    "smollm3": (_template(tools=_TOOLS + "Put calls in <tool_call> tags."), []),
    "unknown": (_template("CALL {{ call.name }} WITH {{ call.arguments }}"), []),
}


def model_of(folder, form):
    tokenizer = tokenizers.byte_level()
    tokenizer.chat_template, special = FORMS[form]
    tokenizer.add_tokens(special, special_tokens=True)
    return text_model(folder, tokenizer, [tokenizers.EOS])


def scripted(model, chat, reply):
    """The completion, if the model wrote that. Any grammar has to accept each token."""
    ids = model.tokenizer.encode(reply, add_special_tokens=False).ids
    tokens = iter([*ids, model.tokenizer.end_token])
    return _complete(model, chat, lambda _: next(tokens), len(ids) + 1)


def at_random(model, chat, seed):
    """The completion, if the model took any token that its grammar allows, markup above all."""
    generator, size = np.random.default_rng(seed), model.vocab_size
    spellings = [model.tokenizer.token_bytes(token) for token in range(size)]
    weights = np.array([40.0 if set(each) & set(b'<>"]}),') else 1.0 for each in spellings])
    end, pending = model.tokenizer.encode("</parameter>", add_special_tokens=False).ids, []

    def choose(policy):
        mask = policy.logit_adjustments([], 0)["allowed"]
        allowed = np.unpackbits(mask.view(np.uint8), bitorder="little")[:size]
        if not pending and generator.random() < 0.2:  # Chance alone would never spell it.
            pending.extend(end)
        if pending and allowed[token := pending.pop(0)]:
            return token
        pending.clear()
        return int(generator.choice(size, p=allowed * weights / (allowed @ weights)))

    return _complete(model, chat, choose, 900)


def _complete(model, chat, choose, max_tokens):
    request = model.request(chat, SamplingParams(max_tokens=max_tokens))
    policy = request.sequences[0].policy
    while not isinstance(policy.decide(Sample(choose(policy), None)), Finish):
        pass
    completion = request.take_part(True)
    completion.pieces = merge_pieces(completion.pieces)
    return completion


def parsed(completion):
    return [(name, json.loads(arguments)) for name, arguments in completion.tool_calls]

"""Scores a served chat model on the 30 cases in tool_calls.yaml, with `tool_choice` left at auto.

    npuserve serve ibm-granite/granite-4.0-350m &
    python benchmarks/tool_calls.py http://127.0.0.1:8000/v1 ibm-granite/granite-4.0-350m

A reply whose text shows a tag such as <tool_response> has leaked, and is wrong whatever it calls.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import openai
import yaml
from openai.types.chat import ChatCompletionMessage

Case = dict[str, Any]

_TAG = re.compile(r"</?tool[\w-]*>|<\|[^<>]*\|>")


def tool_schema(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": parameters, "required": list(parameters)}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def conversation(case: Case) -> tuple[list[dict[str, Any]], Case]:
    """The messages to send, and what the reply to them must be."""
    messages = [{"role": "user", "content": case["ask"]}]
    if "result" not in case:
        return messages, case
    function = {"name": case["tool"], "arguments": json.dumps(case["arguments"])}
    call = {"id": "call_1", "type": "function", "function": function}
    messages += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(case["result"])},
    ]
    if "then" not in case:
        return messages, {"says": case["says"]}
    messages += [
        {"role": "assistant", "content": case["answer"]},
        {"role": "user", "content": case["then"]["ask"]},
    ]
    return messages, case["then"]


def is_right(reply: ChatCompletionMessage, wanted: Case) -> bool:
    calls, text = [call.function for call in reply.tool_calls or ()], (reply.content or "").lower()
    if "tool" not in wanted:
        says_it = any(word.lower() in text for word in wanted.get("says", [""]))
        return not calls and bool(text.strip()) and says_it
    if [call.name for call in calls] != [wanted["tool"]]:
        return False
    try:
        given = dict(json.loads(calls[0].arguments))
    except (TypeError, ValueError):
        return False
    return given.keys() == wanted["arguments"].keys() and all(
        _folded(given[name]) in map(_folded, right if isinstance(right, list) else [right])
        for name, right in wanted["arguments"].items()
    )


def _folded(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--tries", type=int, default=1, help="of each case")
    parser.add_argument("--verbose", action="store_true", help="print each wrong reply")
    options = parser.parse_args()

    groups = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
    tools = [tool_schema(**each) for each in groups.pop("tools")]
    client = openai.OpenAI(base_url=options.url, api_key="unused")
    right, leaks = Counter[str](), 0
    for group, cases in groups.items():
        for messages, wanted in map(conversation, cases):
            choices = client.chat.completions.create(
                model=options.model,
                messages=messages,
                tools=tools,
                temperature=options.temperature,
                n=options.tries,
                seed=0,
                max_tokens=96,
            ).choices
            for reply in (choice.message for choice in choices):
                leaked = bool(_TAG.search(reply.content or ""))
                passed = is_right(reply, wanted) and not leaked
                right[group] += passed
                leaks += leaked
                if options.verbose and not passed:
                    calls = [call.function.to_dict() for call in reply.tool_calls or ()]
                    print(f"{messages[-1]['content']!r} -> {reply.content!r} {calls}", flush=True)
    scores = [f"{name} {right[name]}/{len(each) * options.tries}" for name, each in groups.items()]
    print(options.model, *scores, f"leaks {leaks}", sep=", ")


if __name__ == "__main__":
    main()

"""Says a client's reasoning effort in the settings that a chat template has."""

import re
from typing import Any

from npu_engine.text.tokenizer import Tokenizer

_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_USUAL = ("low", "medium", "high")  # gpt-oss's template pastes any word, and the model knows these.
_WITHOUT_THINKING = ("none", "minimal")

_STATEMENT = re.compile(r"\{%.*?%\}", re.DOTALL)
_QUOTED = re.compile(r"""['"](\w+)\\?['"]""")


def effort_options(tokenizer: Tokenizer, effort: str) -> dict[str, Any]:
    """It is a hint, so a template with no such setting gets none."""
    options: dict[str, Any] = {}
    if tokenizer.template_mentions("enable_thinking"):
        options["enable_thinking"] = effort not in _WITHOUT_THINKING
    if tokenizer.template_mentions("reasoning_effort"):
        options["reasoning_effort"] = _nearest(effort, _levels_of(tokenizer.template_source))
    return options


def _levels_of(template: str) -> list[str]:
    """Those that it compares the setting with. One alone is only its default."""
    about = [each for each in _STATEMENT.findall(template) if "reasoning_effort" in each]
    words = set(_QUOTED.findall("".join(about)))
    named = [level for level in _LEVELS if level in words]
    return named if len(named) > 1 else list(_USUAL)


def _nearest(effort: str, levels: list[str]) -> str:
    if effort not in _LEVELS:  # It may be the template's own word.
        return effort
    if effort not in _WITHOUT_THINKING:
        levels = [level for level in levels if level != "none"]
    return min(levels, key=lambda level: abs(_LEVELS.index(level) - _LEVELS.index(effort)))

"""Makes a flag of each setting, in groups that follow the settings' classes."""

import argparse
from collections.abc import Collection, Iterable
from typing import Any, Literal, get_args, get_origin

from npu_server.settings import AppSettings, CompileSettings, Limits, ModelSettings, Settings
from npu_server.settings.sources import flag


def _about(*words: str) -> list[str]:
    return [name for name in Settings.model_fields if any(word in name for word in words)]


_COMMON = (
    *("host", "port", "api_key", "config", "served_model_name", "revision"),
    *("quantization", "max_model_len", "threads"),
)
# A setting is in the first group that has it.
_GROUPS: dict[str, Collection[str]] = {
    "common flags": _COMMON,
    "loading and unloading": _about("lazy", "unload", "models_dir"),
    "caches": _about("cach"),
    "LoRA adapters": _about("lora"),
    "how a model is compiled": CompileSettings.model_fields,
    "how a model answers": ModelSettings.model_fields,
    "limits on requests": Limits.model_fields,
    "replicas": _about("replicas", "ray_", "routing"),
    "running the server": [*AppSettings.model_fields, *Settings.model_fields],
}
_FEW = 10  # So many flags need no groups.


class _OneKey(argparse.Action):
    """Whether a second word is a key or a model cannot be told, and either mistake is unsafe."""

    def __call__(self, parser: Any, namespace: Any, words: Any, _: str | None = None) -> None:
        if len(words) > 1:
            parser.error("--api-key takes one key; repeat it for more, and put models before it")
        namespace.api_key = getattr(namespace, "api_key", []) + words


def add_settings(parser: argparse.ArgumentParser, settings: Iterable[str]) -> None:
    left = set(settings)
    has_groups = len(left) > _FEW
    for title, members in _GROUPS.items():
        group = parser.add_argument_group(title) if has_groups else parser
        for setting in members:
            if setting in left:
                left.remove(setting)
                group.add_argument(flag(setting), **_argument(setting))


def _argument(setting: str) -> dict[str, Any]:
    field = Settings.model_fields[setting]
    default = f" (default: {field.default})" if field.default else ""
    form = {"nargs": "+", "action": _OneKey} if setting == "api_key" else _form(field.annotation)
    if form.keys() <= {"nargs", "action"} and field.annotation is not bool:
        form["metavar"] = _metavar(setting, field.annotation)
    return {"help": f"{field.description}{default}", **form}


def _form(annotation: Any) -> dict[str, Any]:
    if annotation is bool:
        return {"action": argparse.BooleanOptionalAction}
    if get_origin(annotation) is list:
        return {"nargs": "+", "action": "extend"}
    for option in (annotation, *get_args(annotation)):
        if get_origin(option) is Literal:
            return {"choices": get_args(option)}
    return {}


def _metavar(setting: str, annotation: Any) -> str:
    """Short, so that a flag and its meaning fit on one line."""
    is_number = {annotation, *get_args(annotation)} & {int, float}
    return "N" if is_number else setting.rpartition("_")[2].upper()

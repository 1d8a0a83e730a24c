"""The --config file: YAML, whose keys are the flags."""

from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 1 << 20

_PATHS = (
    *("model", "path", "models_dir", "lora_dir", "cache_dir", "profile", "chat_template"),
    "speculative_model",
)


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, as a flag is, so that a model called `no` or `1.10` stays so."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = node.style is None and node.value in ("", "~", "null")
        return None if is_null else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        fields: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(self.construct_object(key_node, deep=True))
            name = key.removeprefix("--").replace("-", "_")
            if name in fields:
                raise ValueError(f"{key:.100} is set twice, at line {key_node.start_mark.line + 1}")
            fields[name] = self.construct_object(value_node, deep=True)
        if fields.get("api_key", "") is None:  # Or the server would be open.
            raise ValueError("api-key is empty; quote a key that starts with a symbol")
        return {name: value for name, value in fields.items() if value is not None}

    def compose_node(self, parent: Any, index: Any) -> Any:
        # A few nested aliases would stand for billions of values.
        if self.check_event(yaml.AliasEvent):
            raise ValueError("aliases are not supported; put shared settings at the top")
        return super().compose_node(parent, index)


def read_config(path: Path) -> dict[str, Any]:
    """Raises ValueError with the cause. Paths that start with a dot are from the file's folder."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError("it is larger than 1 MiB")
        fields = yaml.load(content, _Loader) or {}
    except yaml.MarkedYAMLError as error:  # Its own message quotes the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"{error.problem}, at line {line}") from None
    except yaml.reader.ReaderError as error:
        is_decoded = error.encoding == "unicode"  # Its characters are at fault, and not its bytes.
        cause = error.reason if is_decoded else f"it is not {error.encoding.upper()} text"
        raise ValueError(f"{cause}, at position {error.position}") from None
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise ValueError(" ".join(str(error).split())) from error
    if not isinstance(fields, dict):
        raise ValueError("it should hold keys such as `models:`")
    for name in ("models", "lora_modules"):
        if not isinstance(fields.get(name, []), list):
            fields[name] = [fields[name]]
    if negated := next((name for name in fields if name.startswith("no_")), None):
        advice = negated.removeprefix("no_").replace("_", "-")
        raise ValueError(f"a switch is turned off by its value, as in `{advice:.100}: false`")
    return {name: _anchored(name, value, path.parent) for name, value in fields.items()}


def _anchored(name: str, value: Any, folder: Path) -> Any:
    match value:
        case list():
            return [_anchored(name, item, folder) for item in value]
        case dict():
            anchored = {key: _anchored(key, item, folder) for key, item in value.items()}
            # It is served under the name that the file gives it.
            unnamed = "model" in value and "served_model_name" not in value
            return {"name": value["model"]} | anchored if unnamed else anchored
        case str() if name == "models":
            return _anchored(name, {"model": value}, folder)
        case str() if name == "lora_modules" and "=" in value and not value.startswith("{"):
            adapter, _, path = value.partition("=")
            return _anchored(name, {"name": adapter, "path": path}, folder)
        case str() if name in _PATHS and value.startswith("."):
            return str(folder.resolve() / value)
    return value

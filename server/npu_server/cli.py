"""The `npuserve` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic import ValidationError

from npu_server.bench import command as bench
from npu_server.config_file import read_config
from npu_server.settings import DEFAULT_MODELS, Settings, from_environment
from npu_server.startup import StartupError, serve


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"npuserve: {message}; see '{self.prog} --help'.\n")


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    try:
        if options.pop("command") == "bench":
            bench.run(**options)
        else:
            serve(_settings(options))
    except (StartupError, bench.BenchError) as error:
        sys.exit(f"npuserve: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="npuserve", description="Serve models behind the OpenAI API.")
    parser.add_argument("--version", action="version", version=f"npuserve {version('npuserve')}")
    commands = parser.add_subparsers(dest="command", required=True)
    serving = commands.add_parser(
        "serve",
        help="serve one or more models",
        epilog="Each flag is also a variable: --max-model-len is NPUSERVE_MAX_MODEL_LEN.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for name, field in Settings.model_fields.items():
        default = " ".join(DEFAULT_MODELS) if name == "models" else field.default
        text = f"{field.description} (default: {default})" if default else field.description
        if name == "models":
            serving.add_argument(name, nargs="*", metavar="MODEL", help=text)
        else:
            serving.add_argument(_flag(name), help=text, **_argument_form(field.annotation))
    bench.add_arguments(
        commands.add_parser("bench", help="load any OpenAI-compatible server", allow_abbrev=False)
    )
    return parser


def _argument_form(annotation: Any) -> dict[str, Any]:
    if annotation is bool:
        return {"action": argparse.BooleanOptionalAction}
    if get_origin(annotation) is list:
        return {"nargs": "+", "action": "extend"}
    for option in (annotation, *get_args(annotation)):
        if get_origin(option) is Literal:
            return {"choices": get_args(option)}
    return {}


def _settings(flags: dict[str, Any]) -> Settings:
    """A flag overrides a variable, and a variable the config file."""
    variables = from_environment()
    path = (variables | flags).get("config")
    try:
        in_file = read_config(Path(path)) if path else {}
    except ValueError as error:
        raise StartupError(f"Cannot read {path}: {error}.") from error
    # Not left to pydantic-settings, which takes keys such as _env_file as orders to itself.
    if unknown := sorted(in_file.keys() - (Settings.model_fields.keys() - {"config"})):
        raise StartupError(f"{path} has the unknown key {unknown[0]!r:.100}; see the flags.")
    try:
        return Settings(**in_file | variables | flags)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = f"In {path}, {'.'.join(map(str, problem['loc']))}"
        source = f"NPUSERVE_{name.upper()}" if name in variables else source
        source = _flag(name) if name in flags else source
        raise StartupError(f"{source} is {problem['input']!r:.200}: {problem['msg']}.") from error


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")

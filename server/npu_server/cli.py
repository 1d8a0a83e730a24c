"""The `npuserve` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic import ValidationError

from npu_server.bench import command as bench
from npu_server.settings import Settings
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
        default = " ".join(field.default) if isinstance(field.default, list) else field.default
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
    try:
        return Settings(**flags)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = _flag(name) if name in flags else f"NPUSERVE_{name.upper()}"
        raise StartupError(f"{source} is {problem['input']!r}: {problem['msg']}.") from error


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")

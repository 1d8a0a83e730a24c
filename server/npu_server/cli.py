"""The `npuserve` command."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic import ValidationError

from npu_server.bench import command as bench
from npu_server.config_file import read_config
from npu_server.settings import DEFAULT_MODELS, CompileSettings, Settings, from_environment
from npu_server.startup import StartupError, serve
from npu_server.workflow import TRAFFIC_FLAGS, compile_command, plan_command


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"npuserve: {message}; see '{self.prog} --help'.\n")


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    try:
        match options.pop("command"):
            case "bench":
                bench.run(**options)
            case "compile":
                output = options.pop("output")
                compile_command(_settings(options), output)
            case "plan":
                _plan(options)
            case _:
                serve(_settings(options))
    except (StartupError, bench.BenchError) as error:
        sys.exit(f"npuserve: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _plan(options: dict[str, Any]) -> None:
    traffic = {name: options.pop(name) for name in TRAFFIC_FLAGS if name in options}
    simulates, as_json = options.pop("simulate", False), options.pop("json", False)
    if not simulates and (stray := [*traffic, *options.keys() & {"threads"}]):
        raise StartupError(f"{_flag(stray[0])} needs --simulate.")
    plan_command(_settings(options), traffic if simulates else None, as_json)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="npuserve", description="Serve models behind the OpenAI API.")
    parser.add_argument("--version", action="version", version=f"npuserve {version('npuserve')}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(
        name: str, text: str, settings: Iterable[str], models: int | str = "*"
    ) -> argparse.ArgumentParser:
        each = commands.add_parser(
            name,
            help=text,
            epilog="Each setting is also a variable: --max-model-len is NPUSERVE_MAX_MODEL_LEN.",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        usual = f" (default: {' '.join(DEFAULT_MODELS)})" if models == "*" else ""
        each.add_argument(
            "models", nargs=models, metavar="MODEL", help=f"a hub id or folder{usual}"
        )
        for setting in settings:
            field = Settings.model_fields[setting]
            default = f" (default: {field.default})" if field.default else ""
            # One key a flag, or a model's name after it would become a key.
            form = (
                {"action": "append"} if setting == "api_key" else _argument_form(field.annotation)
            )
            each.add_argument(_flag(setting), help=f"{field.description}{default}", **form)
        return each

    command(
        "serve", "serve one or more models", (n for n in Settings.model_fields if n != "models")
    )
    compiling = command("compile", "write a model's artifact", CompileSettings.model_fields, 1)
    compiling.add_argument("-o", "--output", required=True, type=Path, metavar="DIR")
    sizing = [*CompileSettings.model_fields, "speculative_ngram", "config", "threads"]
    planning = command("plan", "say what fits on a device, from config.json alone", sizing)
    planning.add_argument("--json", action="store_true", help="print one JSON line a model")
    planning.add_argument("--simulate", action="store_true", help="estimate its speed under load")
    for name, (kind, text) in TRAFFIC_FLAGS.items():
        planning.add_argument(_flag(name), type=kind, help=text)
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
        if name == "api_key":
            raise StartupError(f"{source} must be visible ASCII, with no spaces.") from None
        raise StartupError(f"{source} is {problem['input']!r:.200}: {problem['msg']}.") from error


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")

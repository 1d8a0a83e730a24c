"""Parses the command line, and runs the command that it names."""

import argparse
import signal
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from npu_server.bench import command as bench
from npu_server.cli.serve import serve
from npu_server.cli.workflow import TRAFFIC_FLAGS, compile_command, plan_command
from npu_server.settings import DEFAULT_MODELS, CompileSettings, Settings, StartupError
from npu_server.settings.sources import flag, gather_settings


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"npuserve: {message}; see '{self.prog} --help'.\n")


class _OneKey(argparse.Action):
    """Whether a second word is a key or a model cannot be told, and either mistake is unsafe."""

    def __call__(self, parser: Any, namespace: Any, words: Any, _: str | None = None) -> None:
        if len(words) > 1:
            parser.error("--api-key takes one key; repeat it for more, and put models before it")
        namespace.api_key = getattr(namespace, "api_key", []) + words


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    try:
        match options.pop("command"):
            case "bench":
                bench.run(**options)
            case "compile":
                _unwind_on_sigterm()
                output = options.pop("output")
                compile_command(gather_settings(options), output)
            case "plan":
                _plan(options)
            case _:
                _unwind_on_sigterm()
                serve(gather_settings(options))
    except (StartupError, bench.BenchError) as error:
        sys.exit(f"npuserve: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _unwind_on_sigterm() -> None:
    """So that half-written folders are removed."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _plan(options: dict[str, Any]) -> None:
    traffic = {name: options.pop(name) for name in TRAFFIC_FLAGS if name in options}
    simulates, as_json = options.pop("simulate", False), options.pop("json", False)
    if not simulates and (stray := [*traffic, *options.keys() & {"threads"}]):
        raise StartupError(f"{flag(stray[0])} needs --simulate.")
    plan_command(gather_settings(options), traffic if simulates else None, as_json)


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
            form = _argument_form(field.annotation)
            form = {"nargs": "+", "action": _OneKey} if setting == "api_key" else form
            each.add_argument(flag(setting), help=f"{field.description}{default}", **form)
        return each

    command(
        "serve", "serve one or more models", (n for n in Settings.model_fields if n != "models")
    )
    compiling = command("compile", "write a model's artifact", CompileSettings.model_fields, 1)
    compiling.add_argument("-o", "--output", required=True, type=Path, metavar="DIR")
    sizing = [
        *CompileSettings.model_fields,
        "speculative_ngram",
        "lora_modules",
        "lora_dir",
        "config",
        "threads",
    ]
    planning = command("plan", "say what fits on a device, from config.json alone", sizing)
    planning.add_argument("--json", action="store_true", help="print one JSON line a model")
    planning.add_argument("--simulate", action="store_true", help="estimate its speed under load")
    for name, (kind, text) in TRAFFIC_FLAGS.items():
        planning.add_argument(flag(name), type=kind, help=text)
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

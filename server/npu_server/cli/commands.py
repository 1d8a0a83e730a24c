"""Parses the command line, and runs the command that it names."""

import argparse
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from npu_server.bench import command as bench
from npu_server.cli import chat
from npu_server.cli.flags import add_settings
from npu_server.cli.serve import serve
from npu_server.cli.store import list_command, pull_command, remove_command
from npu_server.cli.workflow import TRAFFIC_FLAGS, compile_command, plan_command
from npu_server.http.logs import printable
from npu_server.settings import (
    DEFAULT_MODELS,
    CompileSettings,
    Settings,
    StartupError,
)
from npu_server.settings.sources import flag, gather_settings

_MODEL_HELP = "a name on Hugging Face (owner/name, owner/name:Q4_K_M), a folder or a GGUF file"
_MODELS_USAGE = {"*": "[MODEL ...]", 1: "MODEL -o DIR"}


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
                _unwind_on_sigterm()
                output = options.pop("output")
                compile_command(gather_settings(options), output)
            case "plan":
                _plan(options)
            case "pull":
                _unwind_on_sigterm()
                pull_command(gather_settings(options))
            case "list":
                as_json = options.pop("json", False)
                list_command(gather_settings(options), as_json)
            case "rm":
                remove_command(gather_settings(options))
            case "chat":
                _unwind_on_sigterm()
                chat.run(options)
            case _:
                _unwind_on_sigterm()
                serve(gather_settings(options))
    except (StartupError, bench.BenchError) as error:
        sys.exit(f"npuserve: {printable(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As in `npuserve list | head`. A clean exit would flush into it again.
        os._exit(128 + signal.SIGPIPE)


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
    parser = _Parser(prog="npuserve", description="Run AI models on this CPU, behind OpenAI's API.")
    parser.add_argument("--version", action="version", version=f"npuserve {version('npuserve')}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str, usage: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=text,
            description=f"{text[0].upper()}{text[1:]}.",
            usage=f"%(prog)s {usage}",
            epilog="Settings are also environment variables: --cache-dir is NPUSERVE_CACHE_DIR.",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    def on_models(
        name: str, text: str, settings: Iterable[str], count: int | str = "*"
    ) -> argparse.ArgumentParser:
        each = command(name, text, f"{_MODELS_USAGE[count]} [flags]")
        usual = f" (default: {' '.join(DEFAULT_MODELS)})" if count == "*" else ""
        each.add_argument("models", nargs=count, metavar="MODEL", help=_MODEL_HELP + usual)
        add_settings(each, settings)
        return each

    on_models("serve", "serve one or more models", Settings.model_fields.keys() - {"models"})
    chatting = command("chat", "talk to a model, or to a running server", "[MODEL] [flags]")
    chat.add_arguments(chatting)
    pulled = ["revision", "speculative_model", "config"]
    on_models("pull", "download models, to serve them later or offline", pulled)
    listing = command("list", "show what each model takes on disk", "[flags]")
    listing.add_argument("--json", action="store_true", help="print one JSON line a model")
    add_settings(listing, ["cache_dir", "config"])
    removing = command("rm", "remove models' downloads and compiled copies", "MODEL ... [flags]")
    removing.add_argument("models", nargs="+", metavar="MODEL", help="as `npuserve list` names it")
    add_settings(removing, ["cache_dir", "config"])
    compiling = on_models(
        "compile",
        "save a model in a folder that is ready to serve offline",
        CompileSettings.model_fields,
        1,
    )
    compiling.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="DIR",
        help="where to write it (required)",
    )
    sizing = [
        *CompileSettings.model_fields,
        *("device", "kv_cache_dtype", "speculative_ngram", "speculative_model"),
        "max_request_memory_mib",
        "lora_modules",
        "lora_dir",
        "config",
        "threads",
    ]
    planning = on_models(
        "plan", "say whether models fit in memory, without downloading their weights", sizing
    )
    planning.add_argument("--json", action="store_true", help="print one JSON line a model")
    planning.add_argument("--simulate", action="store_true", help="estimate its speed under load")
    for name, (kind, text) in TRAFFIC_FLAGS.items():
        planning.add_argument(flag(name), type=kind, help=text)
    bench.add_arguments(
        commands.add_parser(
            "bench", help="measure the speed of any OpenAI-compatible server", allow_abbrev=False
        )
    )
    return parser

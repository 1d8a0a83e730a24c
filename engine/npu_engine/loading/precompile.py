"""Fills the compile cache from a process of its own, for a model that is loaded while serving.

Tracing holds the GIL for many seconds, and meanwhile changes settings of PyTorch that all threads
share. A process also takes with it the memory that tracing leaves behind, and any crash.
"""

import json
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from io import BufferedReader, FileIO
from typing import Any, NoReturn, cast

from npu_engine.config import ModelConfig
from npu_engine.device.executors import ExecutorName, create_executor
from npu_engine.errors import LoadError, summarize
from npu_engine.loading.loader import start_once
from npu_engine.progress import Progress, report, reporting
from npu_engine.weights.cache import CompileCache


class NotCachedError(Exception):
    """Something would have to be converted, compiled or checked."""


class ReadOnlyCache(CompileCache):
    """Gives what another cache holds, and builds nothing."""

    def __init__(self, cache: CompileCache) -> None:
        vars(self).update(vars(cache))

    def fetch(self, kind: Any, build: Any, **key: Any) -> Any:
        def refuse() -> NoReturn:
            raise NotCachedError

        return super().fetch(kind, refuse, **key)


class Precompiler:
    """Runs one process at a time, since each takes memory that the ledger does not count."""

    def __init__(self, executor: ExecutorName, cache: CompileCache) -> None:
        self._executor, self._cache = executor, cache
        self._turn = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def run(self, config: ModelConfig) -> None:
        """Reports the progress, and raises the LoadError that loading the model here would."""
        with self._turn, _start() as process:
            self._process, outcome = process, {}
            try:
                if not self._closed:
                    with suppress(BrokenPipeError):
                        cast(FileIO, process.stdin).write(
                            pickle.dumps((config, self._executor, self._cache))
                        )
                    for outcome in map(json.loads, BufferedReader(cast(FileIO, process.stdout))):
                        if "stage" in outcome:
                            report(**outcome)
            except BaseException:
                process.kill()
                raise
        if "error" not in outcome:
            raise LoadError(
                f"The process that compiled {config.served_name} ended with status "
                f"{process.returncode}; if that is -9, the machine may have run out of memory."
            )
        if outcome["error"]:
            raise LoadError(outcome["error"])

    def close(self) -> None:
        self._closed = True
        if self._process:
            self._process.kill()


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import main; main()"],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # Its warnings come again when the model is loaded.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        process_group=0,  # Ctrl-C is for the server, which lets waiting requests finish.
    )


def main() -> NoReturn:
    """Takes its task on stdin, and ends when that closes. Writes JSON lines, the outcome last."""
    lines = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library may print.

    def send(**fields: object) -> None:
        lines.write(json.dumps(fields) + "\n")

    def pass_on(progress: Progress) -> None:
        if progress.stage != "failed":
            send(stage=progress.stage, done=progress.done, total=progress.total)

    def end_with_parent() -> None:
        sys.stdin.buffer.read()
        os._exit(1)

    config, executor, cache = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        with reporting(config.served_name, pass_on):
            start_once(config, create_executor(executor, 1), cache)
        send(error=None)
    except LoadError as error:
        send(error=str(error))
    except Exception as error:
        send(error=f"Cannot compile {config.served_name}: {summarize(error)}.")
    os._exit(0)

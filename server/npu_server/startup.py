"""From settings to an engine, a socket and a running server, for one process or a replica."""

import ctypes
import errno
import gc
import ipaddress
import logging
import os
import platform
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from starlette.types import ASGIApp

from npu_server.http.lifecycle import Backend, DrainingServer
from npu_server.settings import ModelEntry, Settings, StartupError

if TYPE_CHECKING:
    from npu_engine import Engine, ModelConfig, Progress

logger = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_UNWIND_SECONDS = 2


def tune_interpreter() -> None:
    """For serving, once all is loaded."""
    # Torch and transformers leave a million objects, and a full collection would stall streams.
    gc.freeze()
    gc.enable()
    # A step takes the GIL back many times, and by default waits 5 ms for a busy thread each time.
    sys.setswitchinterval(0.0005)
    # Left alone, glibc puts blocks of up to 32 MiB in the heap, whose holes then add up over hours.
    _set_malloc_option(_M_MMAP_THRESHOLD, 1 << 20)
    _set_malloc_option(_M_TRIM_THRESHOLD, 32 << 20)


def run_server(app: ASGIApp, backend: Backend, settings: Settings, listener: socket.socket) -> None:
    tune_interpreter()
    _announce(settings, listener)
    server = DrainingServer(app, backend, settings.drain_seconds, settings)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn calls it once it has drained.
    server.run([listener])
    if server.failed:
        logger.error("Exiting, since the engine has failed.")
        os._exit(1)  # A thread may be stuck in the core, where no clean exit is safe.


@contextmanager
def ending_promptly() -> Iterator[None]:
    """SIGTERM and Ctrl-C unwind the start, and end the process if that waits, as for a download."""

    def stop(number: int, _: object) -> None:
        backstop = threading.Timer(_UNWIND_SECONDS, os._exit, [128 + number])
        backstop.daemon = True
        backstop.start()
        sys.exit(128 + number)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def listen(settings: Settings) -> socket.socket:
    host, port = settings.host, settings.port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # The latter is for a name that cannot be encoded.
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise StartupError(
                f"Port {port} is already in use; stop what holds it, or choose another with --port."
            ) from error
        raise StartupError(
            f"Cannot listen on {host} port {port}: {error}; check --host and --port."
        ) from error
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux drops a connection that takes nothing so long.
        milliseconds = max(1, int(1000 * settings.stall_timeout))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def _announce(settings: Settings, listener: socket.socket) -> None:
    address, port = listener.getsockname()[:2]
    warn_if_open(address, settings)
    host = f"[{settings.host}]" if listener.family == socket.AF_INET6 else settings.host
    logger.info("Serving at http://%s:%d/v1 with a console at http://%s:%d/", *(host, port) * 2)


def warn_if_open(address: str, settings: Settings) -> None:
    if not settings.api_key and not ipaddress.ip_address(address).is_loopback:
        logger.warning("Anyone who can reach %s may use this server; set --api-key.", address)


def named_models(settings: Settings) -> list[tuple[str, str, dict[str, Any]]]:
    """Each one's source, name and settings. Without --models-dir, the default ones stand in."""
    is_default = "models" not in settings.model_fields_set
    entries = [] if is_default and settings.models_dir else settings.models
    names = [entry.name or entry.model for entry in entries]
    if given := settings.served_model_name:
        # Of the default models, it may name just the first few.
        names = given + (names[len(given) :] if is_default else [])
    if len(names) != len(entries):
        raise StartupError(
            f"--served-model-name has {len(names)} names for {len(entries)} models; "
            "give one for each, after the models."
        )
    own = [settings.own_settings(entry) for entry in entries]
    if is_default:
        own[1:] = [{"lazy": True} | each for each in own[1:]]
    return list(zip((entry.model for entry in entries), names, own, strict=True))


def model_configs(settings: Settings) -> "list[ModelConfig]":
    models = named_models(settings)
    gc.disable()  # Collecting while the libraries import costs a second, and frees nothing.
    from npu_engine import ModelConfig

    with as_startup_errors():
        return [ModelConfig(model, name=name, **own) for model, name, own in models]


@contextmanager
def as_startup_errors() -> Iterator[None]:
    from npu_engine import EngineError

    try:
        yield
    except EngineError as error:
        raise StartupError(str(error)) from error


def load_engine(
    settings: Settings, on_progress: "Callable[[Progress], None] | None" = None
) -> "Engine":
    # glibc gives threads heaps of their own, and in time each grows to the busiest one's size.
    _set_malloc_option(_M_ARENA_MAX, 1)
    configs = model_configs(settings)
    from npu_engine import Engine, ModelConfig

    with as_startup_errors():
        folder = None
        if settings.models_dir:
            shared = settings.own_settings(ModelEntry(model=str(settings.models_dir)))
            folder = ModelConfig(settings.models_dir, **shared)
        engine = Engine(
            *configs,
            threads=settings.threads,
            executor=settings.executor,
            max_queued_requests=settings.max_queued_requests,
            cache_dir=settings.cache_dir,
            profile=settings.profile,
            runtime_timeout=settings.runtime_timeout,
            max_cache_gib=settings.max_cache_gib,
            models_dir=folder,
            on_progress=on_progress,
        )
        for adapter in settings.lora_modules:
            engine.load_adapter(
                adapter.name, adapter.path, model=adapter.base_model_name, lazy=True
            )
    return engine


def _set_malloc_option(option: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(option, value)

"""From settings to a listening server. What can fail quickly is tried first."""

import asyncio
import errno
import gc
import logging
import socket
from typing import TYPE_CHECKING

import uvicorn

from npu_server.settings import Settings

if TYPE_CHECKING:
    from npu_engine import Engine, ModelConfig

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 30


class StartupError(Exception):
    """One line, with the cause and the remedy."""


class DrainingServer(uvicorn.Server):
    """On a signal, lets requests finish for a while, and then ends the rest with an error."""

    def __init__(self, config: uvicorn.Config, engine: "Engine") -> None:
        super().__init__(config)
        self._engine = engine

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._engine.close)
        await super().shutdown(sockets)


def serve(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    for name in ("npu_engine", "npu_server", "uvicorn.access"):
        logging.getLogger(name).setLevel(logging.INFO)

    with _listen(settings.host, settings.port) as listener, _load_engine(settings) as engine:
        from npu_server.app import create_app

        app = create_app(engine, settings.lora_dir, settings)
        # Torch and transformers leave a million objects, and a full collection would stall streams.
        gc.freeze()
        gc.enable()
        host = f"[{settings.host}]" if listener.family == socket.AF_INET6 else settings.host
        logger.info("Serving at http://%s:%d/v1", host, listener.getsockname()[1])
        config = uvicorn.Config(
            app, log_config=None, ws="none", timeout_graceful_shutdown=DRAIN_SECONDS + 5
        )
        DrainingServer(config, engine).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # The latter is for a name that cannot be encoded.
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise StartupError(
                f"Port {port} is already in use; stop what holds it, or choose another with --port."
            ) from error
        raise StartupError(
            f"Cannot listen on {host} port {port}: {error}; check --host and --port."
        ) from error


def model_configs(settings: Settings) -> "list[ModelConfig]":
    names = [entry.name or entry.model for entry in settings.models]
    if given := settings.served_model_name:
        # Of the default models, it may name just the first few.
        names = given + ([] if "models" in settings.model_fields_set else names[len(given) :])
    if len(names) != len(settings.models):
        raise StartupError(
            f"--served-model-name has {len(names)} names for {len(settings.models)} models; "
            "give one for each, after the models."
        )
    gc.disable()  # Collecting while the libraries import costs a second, and frees nothing.
    from npu_engine import EngineError, ModelConfig

    try:
        return [
            ModelConfig(entry.model, name=name, **settings.own_settings(entry))
            for entry, name in zip(settings.models, names, strict=True)
        ]
    except EngineError as error:
        raise StartupError(str(error)) from error


def _load_engine(settings: Settings) -> "Engine":
    configs = model_configs(settings)
    from npu_engine import Engine, EngineError

    try:
        engine = Engine(
            *configs,
            threads=settings.threads,
            executor=settings.executor,
            max_queued_requests=settings.max_queued_requests,
            cache_dir=settings.cache_dir,
            profile=settings.profile,
        )
        for adapter in settings.lora_modules:
            engine.load_adapter(adapter.name, adapter.path, model=adapter.base_model_name)
    except EngineError as error:
        raise StartupError(str(error)) from error
    return engine

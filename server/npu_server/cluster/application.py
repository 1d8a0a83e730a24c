"""The Serve application. A Serve config file names `build` as its `import_path`."""

from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npu_server.cluster.ingress import Ingress
from npu_server.cluster.replica import Replica
from npu_server.cluster.router import PrefixRouter
from npu_server.http import logs
from npu_server.settings import Settings, StartupError
from npu_server.settings.sources import gather_settings

_QUIET = {"enable_access_log": False}  # The ingress logs each request once.


def build(args: dict[str, Any]) -> serve.Application:
    """`args` are the keys of a config file, or name one as `config`."""
    fields = {name.replace("-", "_"): value for name, value in args.items()}
    is_open = fields.pop("allow_anyone", False) is True
    settings = gather_settings(fields)
    if not (
        settings.api_key or is_open
    ):  # This runs on a node, which lacks the caller's variables.
        raise StartupError(
            "There is no API key; set NPUSERVE_API_KEY on the cluster's nodes, or put "
            "`api-key: KEY` or `allow-anyone: true` in args."
        )
    front = serve.deployment(
        serve.ingress()(_Front),
        name="ingress",
        # Past its own limit, so that it answers 429 where Ray would queue.
        max_ongoing_requests=2 * settings.max_open_requests + 100,
        ray_actor_options={"num_cpus": 0},
        graceful_shutdown_timeout_s=settings.drain_seconds,
        logging_config=_QUIET,
    )
    application: serve.Application = front.bind(replicas(settings, settings.threads or 1), settings)
    return application


def replicas(settings: Settings, cpus: int) -> serve.Application:
    least = settings.replicas or 1
    size: dict[str, Any] = {"num_replicas": least}
    if settings.max_replicas:
        scaling = {
            "min_replicas": least,
            "max_replicas": settings.max_replicas,
            # Half a batch, so that the rest can absorb a rise while a replica loads.
            "target_ongoing_requests": settings.max_num_seqs / 2,
            "upscale_delay_s": 5,
        }
        size = {"autoscaling_config": scaling}
    if settings.prefix_routing:
        size["request_router_config"] = {"request_router_class": PrefixRouter}
    deployment = serve.deployment(
        Replica,
        name="engine",
        # Ray's 5 would defeat batching. The engine's own queue says when it is full.
        max_ongoing_requests=settings.max_open_requests,
        ray_actor_options={"num_cpus": cpus},
        health_check_period_s=2,
        graceful_shutdown_timeout_s=settings.drain_seconds,
        max_constructor_retry_count=2,
        logging_config=_QUIET,
        **size,
    )
    return deployment.bind(settings.model_copy(update={"api_key": None}))


class _Front:
    def __init__(self, engines: DeploymentHandle[Any], settings: Settings) -> None:
        logs.configure(settings.log_format)
        self._ingress = Ingress(engines, settings)

    def __serve_build_asgi_app__(self) -> FastAPI:
        app = self._ingress.app()
        app.add_middleware(_without_request_id)
        return app


def _without_request_id(app: ASGIApp) -> ASGIApp:
    """Ray's proxy adds that header to each reply too, with the same id."""

    async def unmarked(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unmarked(message: Message) -> None:
            if message["type"] == "http.response.start":
                del MutableHeaders(scope=message)["x-request-id"]
            await send(message)

        await app(scope, receive, send_unmarked)

    return unmarked

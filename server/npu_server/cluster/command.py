"""`npuserve serve --replicas`. This process is the ingress, and listens as it always does."""

import logging
import re
import socket
import uuid
from contextlib import ExitStack

from npu_server.cluster.connection import connected
from npu_server.http.starting import answering
from npu_server.settings import Settings, StartupError
from npu_server.startup import model_configs, run_server

logger = logging.getLogger(__name__)


def serve_replicas(settings: Settings, listener: socket.socket) -> None:
    with ExitStack() as starting, ExitStack() as cluster:
        starting.enter_context(answering(listener, settings))
        model_configs(settings)  # A bad setting fails here, and not in each replica.
        cluster.enter_context(connected(settings.ray_address))
        from ray import serve

        from npu_server.cluster.application import replicas
        from npu_server.cluster.ingress import Ingress

        cpus, name = _cpus_each(settings), f"npuserve-{uuid.uuid4().hex[:8]}"
        logger.info("Starting %s, with %d CPUs a replica; they log to Ray's folder.", name, cpus)
        serve.start(proxy_location="Disabled")
        try:
            try:
                handle = serve.run(replicas(settings, cpus), name=name, route_prefix=None)
            except RuntimeError as error:
                raise StartupError(_cause(name) or f"No replica started: {error}") from error
            ingress = Ingress(handle, settings)
            app = ingress.app()
            starting.close()
            run_server(app, ingress, settings, listener)
        finally:
            if settings.ray_address:  # A local cluster ends with this process.
                serve.delete(name)
                left = serve.status()
                if not (left.applications or left.proxies):  # Or later users would get no proxy.
                    serve.shutdown()


def _cpus_each(settings: Settings) -> int:
    """By default an equal share, which must fit the smallest node that has any."""
    import ray

    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    count, smallest = (
        settings.max_replicas or settings.replicas or 1,
        min(filter(None, nodes), default=1),
    )
    cpus = settings.threads or max(1, min(sum(nodes) // count, smallest))
    if settings.ray_address is None and cpus * count > sum(nodes):  # Another cluster may grow.
        raise StartupError(
            f"{count} replicas need {cpus * count} CPUs, and this machine has {sum(nodes)}; "
            "lower --replicas or --threads."
        )
    return cpus


def _cause(name: str) -> str | None:
    """A replica's own one-line error, from the traceback that Ray keeps."""
    from ray import serve

    statuses = serve.status().applications[name].deployments.values()
    causes = re.findall(r"StartupError: (.*)", "\n".join(each.message for each in statuses))
    return causes[-1] if causes else None

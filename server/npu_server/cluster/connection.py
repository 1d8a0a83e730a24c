"""Starts a Ray cluster that reaches nothing beyond this machine, or joins one."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from npu_server.settings import StartupError


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Ray reads these variables as it is imported, so this must come first."""
    assert "ray" not in sys.modules
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On Linux too: use only loopback.
        # Whoever can reach a cluster can run code on it, and other users can reach loopback.
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    try:
        import ray
        import ray.serve
        from ray._private.node import Node
    except ImportError as error:
        raise StartupError("Replicas need Ray: pip install '.[ray]' in a clone.") from error

    serve_log = logging.getLogger("ray.serve")  # Into this process's own form of log.
    serve_log.handlers, serve_log.propagate = [], True
    serve_log.setLevel(logging.WARNING)

    # Even with no dashboard and no reporting, that process asks cloud metadata addresses where it
    # is. It has no switch, and Serve does not need it.
    with mock.patch.object(Node, "start_api_server"):
        try:
            ray.init(address or "local", log_to_driver=False, configure_logging=False)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            cause = " ".join(str(error).split())[:300]
            raise StartupError(
                f"Cannot reach Ray at {address or 'this machine'}: {cause}"
            ) from error
    try:
        yield
    finally:
        ray.shutdown()

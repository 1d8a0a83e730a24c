"""`npuserve serve`. What can fail quickly is tried first."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from npu_server.cli.display import showing_progress
from npu_server.cluster.command import serve_replicas
from npu_server.http import logs
from npu_server.http.connections import raise_descriptor_limit
from npu_server.http.starting import answering
from npu_server.settings import Settings
from npu_server.startup import ending_promptly, listen, load_engine, run_server

if TYPE_CHECKING:
    from npu_engine import Progress


def serve(settings: Settings) -> None:
    logs.configure(settings.log_format)
    raise_descriptor_limit(settings)
    with listen(settings) as listener, ExitStack() as serving:
        if settings.uses_ray:
            return serve_replicas(settings, listener)
        with (
            ending_promptly(),
            answering(listener, settings) as starting,
            showing_progress(settings) as show,
        ):

            def on_progress(progress: "Progress") -> None:
                starting.record(progress)
                show(progress)

            engine = serving.enter_context(load_engine(settings, on_progress))
            from npu_server.app import create_app  # With the engine, it takes seconds to import.

            app = create_app(engine, settings.lora_dir, settings)
        return run_server(app, engine, settings, listener)

"""`npuserve serve`. What can fail quickly is tried first."""

from npu_server.cluster.command import serve_replicas
from npu_server.http import logs
from npu_server.settings import Settings
from npu_server.startup import listen, load_engine, run_server


def serve(settings: Settings) -> None:
    logs.configure(settings.log_format)
    with listen(settings) as listener:
        if settings.uses_ray:
            return serve_replicas(settings, listener)
        with load_engine(settings) as engine:
            from npu_server.app import create_app  # With the engine, it takes seconds to import.

            app = create_app(engine, settings.lora_dir, settings)
            return run_server(app, engine, settings, listener)

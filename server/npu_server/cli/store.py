"""`npuserve pull`, `npuserve list` and `npuserve rm`."""

import gc
import json
from dataclasses import asdict

from npu_server.cli.display import format_size, showing_progress
from npu_server.http import logs
from npu_server.settings import Settings
from npu_server.startup import as_startup_errors, model_configs


def pull_command(settings: Settings) -> None:
    logs.configure("text")
    settings = settings.model_copy(update={"lazy": False, "models_dir": None})  # All, and now.
    with showing_progress(settings) as listener:
        configs = model_configs(settings)
        gc.enable()
        from npu_engine import Progress, pull, reporting

        for config in configs:
            with as_startup_errors(), reporting(config.served_name, listener):
                pull(config)
            listener(Progress(config.served_name, "ready"))


def list_command(settings: Settings, as_json: bool) -> None:
    from npu_engine import stored_models

    with as_startup_errors():
        models = stored_models(settings.cache_dir)
    if as_json:
        for model in models:
            print(json.dumps(asdict(model)))
        return
    if not models:
        print("No model is stored; get one with `npuserve pull`.")
        return
    sizes = [(logs.printable(m.name), m.downloaded_bytes, m.compiled_bytes) for m in models]
    if len(models) > 1:
        sizes.append(("in all", sum(row[1] for row in sizes), sum(row[2] for row in sizes)))
    rows = [(name, *(format_size(n) if n else "-" for n in amounts)) for name, *amounts in sizes]
    # No name is wrapped or cut, so that each can be pasted into `npuserve rm`.
    width = max(len("MODEL"), *(len(row[0]) for row in rows))
    for name, downloaded, compiled in [("MODEL", "DOWNLOADED", "COMPILED"), *rows]:
        print(f"{name:{width}}  {downloaded:>10}  {compiled:>10}")


def remove_command(settings: Settings) -> None:
    from npu_engine import remove_model

    for entry in settings.models:
        with as_startup_errors():
            removed = remove_model(entry.model, settings.cache_dir)
        for model in removed:
            sizes = {"downloaded": model.downloaded_bytes, "compiled": model.compiled_bytes}
            freed = ", ".join(f"{format_size(n)} {kind}" for kind, n in sizes.items() if n)
            print(logs.printable(f"Removed {model.name}: {freed or 'nothing'}."))

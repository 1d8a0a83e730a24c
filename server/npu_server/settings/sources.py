"""Gathers the settings from flags, variables and the config file, and says which was wrong."""

import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from npu_server.settings import Settings, StartupError
from npu_server.settings.config_file import read_config


def gather_settings(flags: dict[str, Any]) -> Settings:
    """A flag overrides a variable, and a variable the config file."""
    variables = EnvSettingsSource(Settings)()
    if os.environ.get("NPUSERVE_API_KEY") == "":  # Other empty variables count as unset.
        raise StartupError("NPUSERVE_API_KEY is empty; give a key, or unset it to serve with none.")
    path = (variables | flags).get("config")
    try:
        in_file = read_config(Path(path)) if path else {}
    except ValueError as error:
        raise StartupError(f"Cannot read {path}: {error}.") from error
    if unknown := sorted(flags.keys() - Settings.model_fields.keys()):  # From a Serve config file.
        raise StartupError(f"The setting {unknown[0]!r:.100} is unknown; see the flags.")
    # Not left to pydantic-settings, which takes keys such as _env_file as orders to itself.
    if unknown := sorted(in_file.keys() - (Settings.model_fields.keys() - {"config"})):
        raise StartupError(f"{path} has the unknown key {unknown[0]!r:.100}; see the flags.")
    try:
        settings = Settings(**in_file | variables | flags)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = f"In {path}, {'.'.join(map(str, problem['loc']))}"
        source = f"NPUSERVE_{name.upper()}" if name in variables else source
        source = flag(name) if name in flags else source
        if problem["type"] == "extra_forbidden":
            raise StartupError(f"{source} is not a setting of one model.") from None
        if name == "api_key":
            raise StartupError(f"{source} must be visible ASCII, with no spaces.") from None
        raise StartupError(f"{source} is {problem['input']!r:.200}: {problem['msg']}.") from error
    _check_replicas(settings)
    return settings


def _check_replicas(settings: Settings) -> None:
    if settings.max_replicas and settings.max_replicas < (settings.replicas or 1):
        raise StartupError("--max-replicas must be at least --replicas.")
    if settings.uses_ray and settings.profile:
        raise StartupError("--profile needs one process; leave out --replicas.")
    if not (settings.uses_ray or settings.prefix_routing):
        raise StartupError("--no-prefix-routing needs --replicas.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")

"""Finds and opens a PEFT adapter's two files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from npu_engine.errors import InvalidRequestError, LoadError, summarize
from npu_engine.weights.hub import Repository
from npu_engine.weights.hub_names import HubName, local_path
from npu_engine.weights.peft_config import PeftConfig

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
MAX_CONFIG_BYTES = 1 << 20


@contextmanager
def refusing(name: str) -> Iterator[None]:
    """Whatever is wrong with an adapter becomes one error that names it."""
    try:
        yield
    except (ValueError, OSError, RecursionError, SafetensorError, LoadError) as error:
        reason = summarize(error)
        if isinstance(error, ValidationError):
            problem = error.errors()[0]
            where = "".join(f"{step}: " for step in problem["loc"])
            reason = f"in {CONFIG}, {where}{problem['msg'].removeprefix('Value error, ')}"
        raise InvalidRequestError(
            f"The adapter {name!r} is refused: {reason}.", "lora_path"
        ) from error


def read_files(source: str, within: Path | None) -> tuple[PeftConfig, dict[str, Tensor]]:
    folder = within / source if within else local_path(source) or _download(source)
    config_path, weights_path = (
        _locate(source, folder / file, within) for file in (CONFIG, WEIGHTS)
    )
    if config_path.stat().st_size > MAX_CONFIG_BYTES:
        raise ValueError(f"{CONFIG} is larger than {MAX_CONFIG_BYTES >> 20} MiB")
    try:
        fields = json.loads(config_path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{CONFIG} is not JSON ({error})") from error
    # Mapped, each tensor would leak two small objects, which reloads add up.
    return PeftConfig.model_validate(fields), load_file(weights_path, backend="pread")


def _download(source: str) -> Path:
    name = HubName.parse(source)
    if name.tag:
        raise ValueError(f"adapters are read in PEFT's format, which has no :{name.tag}")
    repository = Repository(name.repo, name.revision)
    repository.fetch(file for file in (CONFIG, WEIGHTS) if file in repository.names)
    repository.keep_for_offline_use()
    return repository.folder


def _locate(source: str, path: Path, within: Path | None) -> Path:
    file = path.name
    if within is not None:
        path = Path(os.path.realpath(path))
        if not path.is_relative_to(within.resolve()):
            raise ValueError("its files must lie inside the adapter folder (--lora-dir)")
    if not path.is_file():
        hint = ", and pickled weights are never loaded" if file == WEIGHTS else ""
        raise ValueError(f"{source!r} has no {file}{hint}")
    return path

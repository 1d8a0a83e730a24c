"""Finds and opens a PEFT adapter's two files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from npu_engine.errors import InvalidRequestError, summarize
from npu_engine.weights.peft_config import PeftConfig

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
MAX_CONFIG_BYTES = 1 << 20


@contextmanager
def refusing(name: str) -> Iterator[None]:
    """Whatever is wrong with an adapter becomes one error that names it."""
    try:
        yield
    except (ValueError, OSError, RecursionError, SafetensorError) as error:
        reason = summarize(error)
        if isinstance(error, ValidationError):
            problem = error.errors()[0]
            where = "".join(f"{step}: " for step in problem["loc"])
            reason = f"in {CONFIG}, {where}{problem['msg'].removeprefix('Value error, ')}"
        raise InvalidRequestError(
            f"The adapter {name!r} is refused: {reason}.", "lora_path"
        ) from error


def read_files(source: str, within: Path | None) -> tuple[PeftConfig, dict[str, Tensor]]:
    config_path, weights_path = (_locate(source, file, within) for file in (CONFIG, WEIGHTS))
    if config_path.stat().st_size > MAX_CONFIG_BYTES:
        raise ValueError(f"{CONFIG} is larger than {MAX_CONFIG_BYTES >> 20} MiB")
    try:
        fields = json.loads(config_path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{CONFIG} is not JSON ({error})") from error
    return PeftConfig.model_validate(fields), load_file(weights_path)


def _locate(source: str, file: str, within: Path | None) -> Path:
    if within is not None:
        path = Path(os.path.realpath(within / source / file))
        if not path.is_relative_to(within.resolve()):
            raise ValueError("its files must lie inside the adapter folder (--lora-dir)")
    elif (folder := Path(source).expanduser()).exists() or source.startswith(("/", ".", "~")):
        path = folder / file
    else:
        try:
            return Path(huggingface_hub.hf_hub_download(source, file))
        except Exception as error:
            raise ValueError(
                f"{source!r} is not a folder, and its {file} could not be fetched from the "
                f"Hugging Face hub ({type(error).__name__})"
            ) from error
    if not path.is_file():
        hint = ", and pickled weights are never loaded" if file == WEIGHTS else ""
        raise ValueError(f"{source!r} has no {file}{hint}")
    return path

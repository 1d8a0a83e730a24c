"""The adapters that requests may name. Loading and unloading never wait for the engine's thread."""

import threading
from collections.abc import Mapping
from pathlib import Path

from npu_engine.errors import InvalidRequestError, UnknownModelError
from npu_engine.pipelines.generate.model import TextModel
from npu_engine.pipelines.served import ServedModel
from npu_engine.weights.peft_files import read_files, refusing

MAX_ADAPTERS = 1024
MAX_NAME_LENGTH = 256


class AdapterRegistry:
    def __init__(self, models: Mapping[str, ServedModel]) -> None:
        self._models = models
        self._changing = threading.Lock()
        # Replaced, never changed, so that any thread can read it. A request keeps its own adapter.
        self.adapters: Mapping[str, TextModel] = {}

    def load(
        self, name: str, source: str, bases: list[TextModel], within: Path | None, replace: bool
    ) -> None:
        with self._changing:
            self._check_name(name, replace)
            with refusing(name):
                served = _fit(name, source, bases, within)
            self.adapters = {**self.adapters, name: served}

    def unload(self, name: str) -> None:
        with self._changing:
            if name not in self.adapters:
                raise UnknownModelError(f"No adapter is called {name!r:.200}.", "lora_name")
            self.adapters = {key: value for key, value in self.adapters.items() if key != name}

    def _check_name(self, name: str, replace: bool) -> None:
        # Metrics list names with commas between them.
        if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and "," not in name):
            problem = f"must be 1 to {MAX_NAME_LENGTH} printable characters, with no comma"
        elif name in self._models or (name in self.adapters and not replace):
            problem = "is already in use"
        elif name not in self.adapters and len(self.adapters) == MAX_ADAPTERS:
            problem = f"would be one more than the {MAX_ADAPTERS} allowed; unload another"
        else:
            return
        raise InvalidRequestError(f"The adapter name {name!r:.200} {problem}.", "lora_name")


def _fit(name: str, source: str, bases: list[TextModel], within: Path | None) -> TextModel:
    """On the one base whose shapes fit. The base that its config names is often a local path."""
    config, tensors = read_files(source, within)
    fitting, misfit = [], ValueError("no model was loaded with LoRA enabled")
    for base in bases:
        try:
            if base.adapter_store:
                fitting.append(base.with_adapter(base.adapter_store.prepare(name, config, tensors)))
        except ValueError as error:
            misfit = error
    if not fitting:
        raise misfit
    if len(fitting) > 1:
        names = " and ".join(model.base_name for model in fitting)
        raise ValueError(f"it fits {names}; choose one with base_model_name")
    return fitting[0]

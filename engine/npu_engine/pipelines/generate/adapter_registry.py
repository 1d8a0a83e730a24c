"""The adapters that requests may name. Loading and unloading never wait for the engine's thread."""

import logging
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from npu_engine.device.ledger import Ledger
from npu_engine.errors import InvalidRequestError, OutOfMemoryError, UnknownModelError
from npu_engine.pipelines.decoding.adapters import Adapter
from npu_engine.pipelines.generate.model import TextModel
from npu_engine.pipelines.served import ServedModel
from npu_engine.weights.peft_files import read_files, refusing

logger = logging.getLogger(__name__)

MAX_ADAPTERS = 1024
MAX_NAME_LENGTH = 256
_HOLDER = ""  # In the ledger, where no model has this name.


@dataclass(frozen=True, eq=False)
class AdapterFiles:
    """All that is kept of an adapter while its base is not loaded."""

    base: str
    source: str
    within: Path | None


class AdapterRegistry:
    """Callers keep a base loaded while they pass it in."""

    def __init__(self, is_model: Callable[[str], bool], ledger: Ledger) -> None:
        self._is_model, self._ledger = is_model, ledger
        self._changing = threading.Lock()  # No file is read under it.
        # Replaced, never changed, so that any thread can read them. A request keeps its adapter.
        self.offered: Mapping[str, AdapterFiles] = {}
        self.adapters: Mapping[str, TextModel] = {}  # Those that are attached to a loaded base.

    def load(
        self, name: str, source: str, bases: list[TextModel], within: Path | None, replace: bool
    ) -> None:
        served = _fit(name, source, bases, within, self._ledger)
        with self._changing:
            self.check_name(name, replace)
            self.offered = {**self.offered, name: AdapterFiles(served.base_name, source, within)}
            self.adapters = {**self.adapters, name: served}

    def offer(self, name: str, files: AdapterFiles, replace: bool) -> None:
        """For a base that is not loaded. Its files are checked now, and their shapes later."""
        with refusing(name):
            read_files(files.source, files.within)
        with self._changing:
            self.check_name(name, replace)
            self.offered = {**self.offered, name: files}
            self.adapters = {key: value for key, value in self.adapters.items() if key != name}

    def unload(self, name: str) -> None:
        with self._changing:
            if name not in self.offered:
                raise UnknownModelError(f"No adapter is called {name!r:.200}.", "lora_name")
            self.offered = {key: value for key, value in self.offered.items() if key != name}
            self.adapters = {key: value for key, value in self.adapters.items() if key != name}

    def attach(self, name: str, base: ServedModel) -> TextModel:
        """The adapter on its base. It is read from its files if it is not there yet."""
        if served := self.adapters.get(name):
            return served
        if (files := self.offered.get(name)) is None:
            raise UnknownModelError(f"No adapter is called {name!r:.200}.", "model")
        bases = [base] if isinstance(base, TextModel) else []
        served = _fit(name, files.source, bases, files.within, self._ledger)
        with self._changing:
            if self.offered.get(name) is files:
                self.adapters = {**self.adapters, name: served}
        return served

    def attach_all(self, base: ServedModel) -> None:
        """One that fails is tried again by each request that names it."""
        for name in [name for name, files in self.offered.items() if files.base == base.name]:
            try:
                self.attach(name, base)
            except InvalidRequestError as error:
                logger.error("%s", error)

    def detach_all(self, base: str) -> None:
        with self._changing:
            self.adapters = {n: each for n, each in self.adapters.items() if each.base_name != base}

    def check_name(self, name: str, replace: bool) -> None:
        # Metrics list names with commas between them.
        if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and "," not in name):
            problem = f"must be 1 to {MAX_NAME_LENGTH} printable characters, with no comma"
        elif self._is_model(name) or (name in self.offered and not replace):
            problem = "is already in use"
        elif name not in self.offered and len(self.offered) == MAX_ADAPTERS:
            problem = f"would be one more than the {MAX_ADAPTERS} allowed; unload another"
        else:
            return
        raise InvalidRequestError(f"The adapter name {name!r:.200} {problem}.", "lora_name")


def _fit(
    name: str, source: str, bases: list[TextModel], within: Path | None, ledger: Ledger
) -> TextModel:
    """On the one base whose shapes fit. The base that its config names is often a local path."""
    with refusing(name):
        config, tensors = read_files(source, within)
        fitting, misfit = [], "no model was loaded with LoRA enabled"
        for base in bases:
            try:
                if store := base.adapter_store:
                    fitting.append(base.with_adapter(store.prepare(name, config, tensors)))
            except ValueError as error:
                misfit = str(error)
        if not fitting:
            raise ValueError(misfit)
        if len(fitting) > 1:
            names = " and ".join(model.base_name for model in fitting)
            raise ValueError(f"it fits {names}; choose one with base_model_name")
        _reserve(cast(Adapter, fitting[0].adapter), ledger)
    return fitting[0]


def _reserve(adapter: Adapter, ledger: Ledger) -> None:
    """Until the last request that uses it has ended, which may be after it is unloaded."""
    nbytes = sum(a.nbytes + b.nbytes for _, a, b in adapter.layers.values())
    try:
        ledger.reserve(_HOLDER, nbytes, "its weights")
    except OutOfMemoryError as error:
        raise ValueError(str(error)) from error
    weakref.finalize(adapter, ledger.reserve, _HOLDER, -nbytes, "")

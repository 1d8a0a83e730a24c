"""The library's entry point."""

import logging
import os
import queue
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from npu_engine.compiler.cache import CompileCache
from npu_engine.config import ModelConfig
from npu_engine.device import host
from npu_engine.device.executors import ExecutorName, create_executor
from npu_engine.device.ledger import Ledger
from npu_engine.device.runtime import Device
from npu_engine.errors import LoadError, UnknownModelError
from npu_engine.tasks.adapters.registry import AdapterRegistry
from npu_engine.tasks.generation.model import TextModel
from npu_engine.tasks.generation.params import SamplingParams
from npu_engine.tasks.generation.request import Request
from npu_engine.tasks.generation.results import Completion
from npu_engine.tasks.generation.task import ModelStats, Update
from npu_engine.tasks.loading import load_models
from npu_engine.tasks.loop import EngineLoop, Listener
from npu_engine.tasks.tokenizer import Message

logger = logging.getLogger(__name__)

MAX_THREADS = 1024


class Engine:
    """Serves models from one emulated device. Calls from any number of threads are batched.

    >>> with Engine("HuggingFaceTB/SmolLM2-135M-Instruct") as engine:
    ...     print(engine.generate("Once upon a time", SamplingParams(max_tokens=32)).text)
    """

    def __init__(
        self,
        *models: str | os.PathLike[str] | ModelConfig,
        threads: int | None = None,
        executor: ExecutorName = "native",
        max_queued_requests: int = 1024,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if not models:
            raise LoadError("No model was given; name a hub id or a folder.")
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise LoadError(f"--threads must be from 1 to {MAX_THREADS}, not {threads}.")
        if max_queued_requests < 1:
            raise LoadError(f"--max-queued-requests must be at least 1, not {max_queued_requests}.")
        configs = [m if isinstance(m, ModelConfig) else ModelConfig(m) for m in models]
        device = Device(
            create_executor(executor, threads or host.usable_cpus()),
            Ledger(host.available_memory()),
        )
        loaded = load_models(configs, device, CompileCache(cache_dir))
        logger.info("Executor: %s", device.executor.description)

        self.models: Mapping[str, TextModel] = {model.name: model for model, _ in loaded}
        self._registry = AdapterRegistry(self.models)
        self._loop = EngineLoop({model.name: task for model, task in loaded}, max_queued_requests)
        # Also at exit: the thread must not be inside the core while the interpreter shuts down.
        self._finalizer = weakref.finalize(self, self._loop.close)

    @property
    def adapters(self) -> Mapping[str, TextModel]:
        return self._registry.adapters

    def model(self, name: str | None = None) -> TextModel:
        """The model or adapter served under `name`, or the first model."""
        if name is None:
            return next(iter(self.models.values()))
        if found := self.models.get(name) or self.adapters.get(name):
            return found
        served = ", ".join([*self.models, *self.adapters][:20])
        raise UnknownModelError(f"The model {name[:200]!r} is not served; use {served}.", "model")

    def load_adapter(
        self,
        name: str,
        source: str | os.PathLike[str],
        *,
        model: str | None = None,
        within: str | os.PathLike[str] | None = None,
        replace: bool = False,
    ) -> None:
        """Serve a PEFT folder or hub id as the model `name`. A bad adapter changes nothing.

        Its base is `model`, or else the one that it fits; that needs `enable_lora`. With `within`,
        `source` is a path from that folder, and no file outside it is read.
        """
        if model is not None and model not in self.models:
            raise UnknownModelError(f"No base model is called {model!r:.200}.", "base_model_name")
        bases = [self.models[model]] if model is not None else list(self.models.values())
        folder = None if within is None else Path(within)
        self._registry.load(name, os.fspath(source), bases, folder, replace)

    def unload_adapter(self, name: str) -> None:
        """Its live requests finish, and then its slot is free."""
        self._registry.unload(name)

    def generate(
        self,
        prompt: str | Sequence[int],
        params: SamplingParams | None = None,
        *,
        model: str | None = None,
    ) -> Completion:
        """Continue a text, or token ids."""
        return Completion.join(list(self.stream(prompt, params, model=model)))

    def chat(
        self,
        messages: Sequence[Message],
        params: SamplingParams | None = None,
        *,
        model: str | None = None,
    ) -> Completion:
        """Answer a conversation of `{"role": ..., "content": ...}` messages."""
        return self.generate(self.model(model).encode_chat(messages), params, model=model)

    def stream(
        self,
        prompt: str | Sequence[int],
        params: SamplingParams | None = None,
        *,
        model: str | None = None,
    ) -> Iterator[Completion]:
        """Yield the answer in parts. Closing the iterator aborts the request."""
        served = self.model(model)
        tokens = served.encode(prompt) if isinstance(prompt, str) else prompt
        return self._follow(served.request(tokens, params or SamplingParams()))

    def submit(self, requests: Sequence[Request], listener: Listener) -> None:
        """Queue all the requests, or none. `listener` gets `(request, part)` pairs, once a step.

        It runs on the engine's thread, so it should only hand them over.
        """
        self._loop.submit(requests, listener)

    def abort(self, requests: Iterable[Request]) -> None:
        """Free the requests' work within a step. Finished ones are ignored."""
        self._loop.abort(requests)

    def stats(self) -> dict[str, ModelStats]:
        return self._loop.stats()

    @property
    def healthy(self) -> bool:
        return self._loop.alive

    def close(self) -> None:
        """Stop after the current step. Unfinished requests end with an error."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self, request: Request) -> Iterator[Completion]:
        steps: queue.SimpleQueue[list[Update]] = queue.SimpleQueue()
        self.submit([request], steps.put)
        try:
            while True:
                ((_, part),) = steps.get()
                if part.error:
                    raise part.error
                yield part
                if part.is_last:
                    return
        finally:
            self.abort([request])

"""The library's entry point."""

import copy
import logging
import os
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Generic, Self, TypeVar, cast

from npu_engine.config import ModelConfig
from npu_engine.device import host
from npu_engine.device.executors import ExecutorName, create_executor
from npu_engine.device.ledger import Ledger
from npu_engine.device.profiler import Profiler
from npu_engine.device.runtime import ProgramStats
from npu_engine.errors import InvalidRequestError, LoadError, UnknownModelError
from npu_engine.loading.loader import load_models
from npu_engine.loading.planner import Plan
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.encode.media import MediaEncoder
from npu_engine.pipelines.encode.model import EncoderModel
from npu_engine.pipelines.forecast.model import ForecastModel, Prediction
from npu_engine.pipelines.forecast.series import Series
from npu_engine.pipelines.generate.adapter_registry import AdapterRegistry
from npu_engine.pipelines.generate.model import TextModel
from npu_engine.pipelines.results import Completion
from npu_engine.pipelines.served import Ability, ServedModel, TokenModel
from npu_engine.pipelines.transcribe.results import Transcript, TranscriptionParams
from npu_engine.pipelines.transcribe.transcription import SpeechModel, Transcription
from npu_engine.runtime.job import Job, Part, Result, ResultJob, Update
from npu_engine.runtime.loop import EngineLoop
from npu_engine.runtime.stats import ModelStats
from npu_engine.text.chat.conversation import Conversation
from npu_engine.text.tokenizer import Message
from npu_engine.weights.cache import CompileCache

logger = logging.getLogger(__name__)

SPEECH_ALIAS = "whisper-1"  # All that many clients can ask for. It names the first speech model.

Kind = TypeVar("Kind", bound=ServedModel)
J = TypeVar("J", bound=Job)
Listener = Callable[[list[tuple[J, Completion]]], object]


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
        profile: str | os.PathLike[str] | None = None,
        runtime_timeout: float | None = None,
    ) -> None:
        if not models:
            raise LoadError("No model was given; name a hub id or a folder.")
        if max_queued_requests < 1:
            raise LoadError(f"--max-queued-requests must be at least 1, not {max_queued_requests}.")
        if runtime_timeout is not None and not runtime_timeout > 0:
            raise LoadError(f"--runtime-timeout must be positive, not {runtime_timeout}.")
        configs = [m if isinstance(m, ModelConfig) else ModelConfig(m) for m in models]
        profiler = None if profile is None else Profiler(profile)
        device = create_executor(executor, threads, profiler)
        ledger = Ledger(host.available_memory())
        loaded = load_models(configs, device, ledger, CompileCache(cache_dir))
        logger.info("Executor: %s", device.description)

        self._loaded = {each.model.name: each for each, _ in loaded}
        self.plans: Mapping[str, Plan] = {plan.model: plan for _, plan in loaded}
        self.models: Mapping[str, ServedModel] = {n: s.model for n, s in self._loaded.items()}
        self._registry = AdapterRegistry(self.models)
        workers = {name: each.worker for name, each in self._loaded.items()}
        self._loop = EngineLoop(workers, max_queued_requests, profiler, runtime_timeout)
        # Also at exit: the thread must not be inside the core while the interpreter shuts down.
        weakref.finalize(self, self._loop.close)

    @property
    def adapters(self) -> Mapping[str, TextModel]:
        return self._registry.adapters

    def model(self, name: str | None = None) -> TextModel:
        """The text model or adapter served under `name`, or the first."""
        return self._find(name, TextModel, "generate")

    def speech_model(self, name: str | None = None) -> SpeechModel:
        return self._find(name, SpeechModel, "transcribe")  # type: ignore[type-abstract]

    def encoder(self, name: str | None = None, ability: Ability = "embed") -> EncoderModel:
        """The encoder served under `name`, or the first with that ability."""
        return self._find(name, EncoderModel, ability)

    def media_encoder(self, name: str | None = None, ability: Ability = "classify") -> MediaEncoder:
        return self._find(name, MediaEncoder, ability)

    def forecaster(self, name: str | None = None) -> ForecastModel:
        return self._find(name, ForecastModel, "forecast")

    def token_model(self, name: str | None = None) -> TokenModel:
        return self._find(name, TokenModel, None)

    def any_model(self, name: str | None = None, ability: Ability | None = None) -> ServedModel:
        return self._find(name, ServedModel, ability)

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
        named = [each for each in self.models.values() if model in (None, each.name)]
        bases = [each for each in named if isinstance(each, TextModel)]
        folder = None if within is None else Path(within)
        self._registry.load(name, os.fspath(source), bases, folder, replace)

    def unload_adapter(self, name: str) -> None:
        """Its live requests finish, and then its slot is free."""
        self._registry.unload(name)

    def generate(
        self,
        prompt: str | Sequence[int] | Conversation,
        params: SamplingParams | None = None,
        *,
        model: str | None = None,
    ) -> Completion:
        """Continue a text or token ids, or answer a `Conversation`."""
        return Completion.join(list(self.stream(prompt, params, model=model)))

    def chat(
        self,
        messages: Sequence[Message],
        params: SamplingParams | None = None,
        *,
        model: str | None = None,
    ) -> Completion:
        """Answer a conversation of `{"role": ..., "content": ...}` messages."""
        served = self.model(model)
        prepare = served.conversation if "see" in served.abilities else served.encode_chat
        return self.generate(prepare(messages), params, model=model)

    def stream(
        self,
        prompt: str | Sequence[int] | Conversation,
        params: SamplingParams | None = None,
        *,
        model: str | None = None,
    ) -> Iterator[Completion]:
        """Yield the answer in parts. Closing the iterator aborts the request."""
        served = self.model(model)
        tokens = served.encode(prompt) if isinstance(prompt, str) else prompt
        request = served.request(tokens, params or SamplingParams())
        return cast(Iterator[Completion], self._loop.follow(request))

    def transcribe(
        self,
        audio: str | os.PathLike[str] | BinaryIO,
        params: TranscriptionParams | None = None,
        *,
        model: str | None = None,
    ) -> Transcript:
        """A recording's text, from a path or a seekable file."""
        if isinstance(audio, str | os.PathLike):
            with Path(audio).open("rb") as file:
                return self.transcribe(file, params, model=model)
        return self.run(self.transcription(audio, params, model=model))

    def transcription(
        self,
        file: BinaryIO,
        params: TranscriptionParams | None = None,
        *,
        model: str | None = None,
    ) -> Transcription:
        """The same as a job, to be submitted, or iterated over for its segments as they come."""
        served = self.speech_model(model)
        return Transcription(served, file, params or TranscriptionParams(), self._loop)

    def run(self, job: ResultJob[Result]) -> Result:
        """Wait for a job's result: `engine.run(engine.encoder().embed(["a text"]))`."""
        list(self._loop.follow(job))
        return job.result()

    def forecast(
        self,
        series: Series,
        samples: int | None = None,
        seed: int | None = None,
        *,
        model: str | None = None,
    ) -> Prediction:
        return self.run(self.forecaster(model).forecast(series, samples, seed))

    def submit(self, requests: Sequence[J], listener: Listener[J]) -> None:
        """Queue all the requests, or none. `listener` gets `(request, part)` pairs, once a step.

        It runs on the engine's thread, so it should only hand them over.
        """
        if not isinstance(listener, Hashable):  # A step's parts are grouped by their listener.
            raise InvalidRequestError("A listener must be hashable, as functions and methods are.")
        self._loop.submit(requests, _CompletionListener(listener))

    def check_room(self) -> None:
        """Raise what `submit` would for want of room, before a request is prepared in vain."""
        self._loop.check_room(1)

    def abort(self, requests: Iterable[Job]) -> None:
        """Free the requests' work within a step. Finished ones are ignored."""
        self._loop.abort(requests)

    def stats(self) -> dict[str, ModelStats]:
        return self._loop.stats()

    def program_stats(self) -> dict[str, dict[str, ProgramStats]]:
        """By model, and then by program."""
        return {
            model: {name: copy.copy(program.stats) for name, program in each.programs.items()}
            for model, each in self._loaded.items()
        }

    @property
    def healthy(self) -> bool:
        return self._loop.alive

    def close(self) -> None:
        """Stop after the current step. Unfinished requests end with an error.

        It waits for that, unless it is called from a listener.
        """
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _find(self, name: str | None, kind: type[Kind], ability: Ability | None) -> Kind:
        served = {**self.models, **self.adapters}
        able = [
            each
            for each in served.values()
            if isinstance(each, kind) and ability in (None, *each.abilities)
        ]
        if name == SPEECH_ALIAS and name not in served:
            name = next((n for n, each in served.items() if isinstance(each, SpeechModel)), name)
        if found := next((each for each in able if name in (None, each.name)), None):
            return found
        names = ", ".join(each.name for each in able[:20])
        action = ability or "take text"
        advice = f"use {names}" if able else f"no model here can {action}"
        if name is not None and name not in served:
            raise UnknownModelError(f"The model {name[:200]!r} is not served; {advice}.", "model")
        problem = "The request names no model" if name is None else f"{name} cannot {action}"
        raise InvalidRequestError(f"{problem}; {advice}.", "model")


@dataclass(frozen=True)
class _CompletionListener(Generic[J]):
    """Callers' listeners are promised a `Completion` for every part, whatever the job."""

    listener: Listener[J]

    def __call__(self, updates: list[Update]) -> None:
        self.listener([(job, _as_completion(part)) for job, part in updates])


def _as_completion(part: Part) -> Completion:
    if isinstance(part, Completion):
        return part
    has_finished = part.is_last and not part.error
    return Completion(error=part.error, finish_reason="stop" if has_finished else None)

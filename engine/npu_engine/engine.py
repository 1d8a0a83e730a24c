"""The library's entry point."""

import copy
import logging
import os
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Generic, Self, TypeVar, cast

from npu_engine.config import ModelConfig
from npu_engine.device import host
from npu_engine.device.arrays import Array
from npu_engine.device.executors import ExecutorName, create_executor
from npu_engine.device.ledger import Ledger
from npu_engine.device.profiler import Profiler
from npu_engine.device.runtime import ProgramStats
from npu_engine.errors import ContextLengthError, InvalidRequestError, LoadError
from npu_engine.loading.catalog import Catalog
from npu_engine.loading.directory import Directory, ModelStatus
from npu_engine.loading.loader import load_models
from npu_engine.loading.on_demand import OnDemandLoader
from npu_engine.loading.planner import Plan
from npu_engine.loading.residency import Lease, Residency, Slot
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.decoding.stored_prefixes import wait_for_writes
from npu_engine.pipelines.draw.model import DiffusionModel
from npu_engine.pipelines.encode.depth import DepthEstimator
from npu_engine.pipelines.encode.detection import Detector
from npu_engine.pipelines.encode.media import MediaEncoder
from npu_engine.pipelines.encode.model import EncoderModel
from npu_engine.pipelines.forecast.model import ForecastModel, Prediction
from npu_engine.pipelines.forecast.series import Series
from npu_engine.pipelines.generate.adapter_registry import AdapterFiles, AdapterRegistry
from npu_engine.pipelines.generate.model import TextModel
from npu_engine.pipelines.generate.request import Request, share_grammar_time
from npu_engine.pipelines.results import Completion
from npu_engine.pipelines.served import Ability, ServedModel, TokenModel
from npu_engine.pipelines.transcribe.results import Transcript, TranscriptionParams
from npu_engine.pipelines.transcribe.transcription import SpeechModel, Transcription
from npu_engine.progress import ProgressListener
from npu_engine.runtime.job import Job, Part, Result, ResultJob, Update
from npu_engine.runtime.loop import EngineLoop
from npu_engine.runtime.stats import ModelStats
from npu_engine.text.chat.conversation import Conversation
from npu_engine.text.tokenizer import Message
from npu_engine.weights.cache import DEFAULT_MAX_GIB, CompileCache

logger = logging.getLogger(__name__)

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
        max_cache_gib: float = DEFAULT_MAX_GIB,
        models_dir: str | os.PathLike[str] | ModelConfig | None = None,
        on_progress: ProgressListener | None = None,
    ) -> None:
        """The models in `models_dir` load on demand. As a `ModelConfig`, it has their settings."""
        if not models and models_dir is None:
            raise LoadError("No model was given; name a hub id or a folder.")
        if max_queued_requests < 1:
            raise LoadError(f"--max-queued-requests must be at least 1, not {max_queued_requests}.")
        if runtime_timeout is not None and not runtime_timeout > 0:
            raise LoadError(f"--runtime-timeout must be positive, not {runtime_timeout}.")
        configs = list(map(_as_config, models))
        profiler = None if profile is None else Profiler(profile)
        device = create_executor(executor, threads, profiler)
        ledger, cache = Ledger(host.available_memory()), CompileCache(cache_dir, max_cache_gib)
        catalog = Catalog(configs, None if models_dir is None else _as_config(models_dir))
        eager = [config for config in configs if not config.lazy]
        loaded = load_models(eager, device, ledger, cache, on_progress)
        logger.info("Executor: %s", device.description)

        for each, _ in loaded:
            catalog.learn(each.model)
        slots = [Slot(config, each) for config, (each, _) in zip(eager, loaded, strict=True)]
        if profiler:
            profiler.start()
        workers = {each.model.name: each.worker for each, _ in loaded}
        self._loop = EngineLoop(workers, max_queued_requests, profiler, runtime_timeout)
        self._catalog, self._ledger = catalog, ledger
        self._registry = AdapterRegistry(lambda name: name in catalog.offers, ledger)
        self._loader = OnDemandLoader(device, ledger, cache, (plan for _, plan in loaded))
        self._residency = Residency(
            slots, self._loader, self._loop, self._registry, max_queued_requests, on_progress
        )
        self._directory = Directory(catalog, self._residency, self._registry, ledger)
        # Also at exit: the thread must not be inside the core while the interpreter shuts down.
        weakref.finalize(self, _stop, self._residency, self._loop)

    @property
    def models(self) -> Mapping[str, ServedModel]:
        """Those that are loaded, as with `plans`, `adapters` and the statistics."""
        return {name: each.model for name, each in self._residency.loaded.items()}

    @property
    def plans(self) -> Mapping[str, Plan]:
        loaded = self._residency.loaded
        return {name: plan for name, plan in self._loader.plans.items() if name in loaded}

    @property
    def spare_bytes(self) -> int:
        """Of the host's memory, what the loaded models and adapters leave."""
        return self._ledger.free

    @property
    def adapters(self) -> Mapping[str, TextModel]:
        return self._registry.adapters

    def offered(self, *, rescan: bool = False) -> dict[str, ModelStatus]:
        """All that requests may name: models, and then adapters. Only `rescan` reads any file."""
        if rescan:
            self._catalog.rescan(self._registry.offered)
        return self._directory.statuses()

    def status(self, model: str) -> ModelStatus:
        """One of `offered`. Unlike `any_model`, it loads nothing."""
        return self._directory.statuses()[self._directory.resolve(model, ServedModel, None)[0]]

    def lease(
        self,
        model: str | None = None,
        ability: Ability | None = None,
        *,
        keep_alive: float | None = None,
    ) -> Lease:
        """Load a model if need be, and keep it loaded. This does not wait: `with` the lease does.

        With no name it is the first with that ability, or else the first that takes text.
        `keep_alive` takes the place of `idle_unload_seconds` until the model is next unloaded.
        """
        kind = ServedModel if model is not None or ability else TokenModel
        lease = self._residency.lease(*self._directory.resolve(model, kind, ability))
        lease.keep_alive = keep_alive
        return lease

    def unload(self, model: str) -> Future[None]:
        """Give its memory back once its leases and requests have ended. It is still offered."""
        name, config = self._directory.resolve(model, ServedModel, None)
        if name != config.served_name:
            message = f"{name} is an adapter, and is unloaded with {config.served_name}."
            raise InvalidRequestError(message, "model")
        return self._residency.unload(name)

    def model(self, name: str | None = None) -> TextModel:
        """The text model or adapter served under `name`, or the first. It is loaded if need be."""
        return self._find(name, TextModel, "generate")

    def speech_model(self, name: str | None = None) -> SpeechModel:
        return self._find(name, SpeechModel, "transcribe")  # type: ignore[type-abstract]

    def encoder(self, name: str | None = None, ability: Ability = "embed") -> EncoderModel:
        """The encoder served under `name`, or the first with that ability."""
        return self._find(name, EncoderModel, ability)

    def media_encoder(self, name: str | None = None, ability: Ability = "classify") -> MediaEncoder:
        return self._find(name, MediaEncoder, ability)

    def detector(self, name: str | None = None) -> Detector:
        return self._find(name, Detector, "detect")

    def depth_estimator(self, name: str | None = None) -> DepthEstimator:
        return self._find(name, DepthEstimator, "estimate_depth")

    def diffusion_model(self, name: str | None = None) -> DiffusionModel:
        return self._find(name, DiffusionModel, "draw")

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
        lazy: bool = False,
    ) -> None:
        """Serve a PEFT folder or hub id as the model `name`. A bad adapter changes nothing.

        Its base is `model`, or else the one that it fits; that needs `enable_lora`. With `within`,
        `source` is a path from that folder, and no file outside it is read. A base is loaded to
        check the fit, unless `lazy` is set and only one model could be the base.
        """
        self._registry.check_name(name, replace)
        if model is not None and model not in self._catalog.offers:
            self._catalog.rescan(self._registry.offered)
        bases, path = self._directory.adapter_bases(model), os.fspath(source)
        folder = None if within is None else Path(within)
        if lazy and len(bases) == 1 and bases[0] not in self.models:
            return self._registry.offer(name, AdapterFiles(bases[0], path, folder), replace)
        with ExitStack() as leases:
            served = [leases.enter_context(self._using(b, TextModel, "generate")) for b in bases]
            return self._registry.load(name, path, served, folder, replace)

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
        with self._using(model, TextModel, "generate") as served:
            prepare = served.conversation if "see" in served.abilities else served.encode_chat
            return self.generate(prepare(messages), params, model=served.name)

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
        return cast(Iterator[Completion], self._follow(request))

    def transcribe(
        self,
        audio: str | os.PathLike[str] | BinaryIO | Array,
        params: TranscriptionParams | None = None,
        *,
        model: str | None = None,
    ) -> Transcript:
        """A recording's text, from a path, a seekable file, or mono float samples at 16 kHz."""
        if isinstance(audio, str | os.PathLike):
            with Path(audio).open("rb") as file:
                return self.transcribe(file, params, model=model)
        return self.run(self.transcription(audio, params, model=model))

    def transcription(
        self,
        file: BinaryIO | Array,
        params: TranscriptionParams | None = None,
        *,
        model: str | None = None,
    ) -> Transcription:
        """The same as a job, to be submitted, or iterated over for its segments as they come."""
        served = self.speech_model(model)
        return Transcription(served, file, params or TranscriptionParams(), self._loop)

    def run(self, job: ResultJob[Result]) -> Result:
        """Wait for a job's result: `engine.run(engine.encoder().embed(["a text"]))`."""
        list(self._follow(job))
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
        self._check_contexts(requests)
        share_grammar_time(each for each in requests if isinstance(each, Request))
        self._loop.submit(requests, _CompletionListener(listener))

    def check_room(self, model: str | None = None, *, client: Hashable = None) -> None:
        """Raise what `submit` would for want of room, before a request is prepared in vain."""
        _, config = self._directory.resolve(model, ServedModel, None)
        self._loop.check_room(config.served_name, client, 1)

    def abort(self, requests: Iterable[Job]) -> None:
        """Free the requests' work within a step. Finished ones are ignored."""
        self._loop.abort(requests)

    def stats(self) -> dict[str, ModelStats]:
        return self._loop.stats()

    def program_stats(self) -> dict[str, dict[str, ProgramStats]]:
        """By model, and then by program."""
        return {
            model: {name: copy.copy(program.stats) for name, program in each.programs.items()}
            for model, each in self._residency.loaded.items()
        }

    @property
    def healthy(self) -> bool:
        return self._loop.alive

    def close(self) -> None:
        """Stop after the current step. Unfinished requests end with an error.

        It waits for that, unless it is called from a listener.
        """
        self._residency.close()
        self._loop.close()
        wait_for_writes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _find(self, name: str | None, kind: type[Kind], ability: Ability | None) -> Kind:
        with self._using(name, kind, ability) as served:
            return served

    @contextmanager
    def _using(self, name: str | None, kind: type[Kind], ability: Ability | None) -> Iterator[Kind]:
        try:
            name, config = self._directory.resolve(name, kind, ability)
        except InvalidRequestError:
            self._catalog.rescan(self._registry.offered)
            name, config = self._directory.resolve(name, kind, ability)
        # The caller may hold a lease, and would wait for ever behind an unload that waits for it.
        with self._residency.lease(name, config, delays_unload=True):
            self._directory.resolve(name, kind, ability)  # Its files may have changed.
            base = self._residency.loaded[config.served_name].model
            yield cast(Kind, base if name == base.name else self._registry.attach(name, base))

    def _follow(self, job: Job) -> Iterator[Part]:
        """Its model is loaded again, if it was unloaded after the job was made."""
        with self._using(job.model, ServedModel, None):
            self._check_contexts([job])
            yield from self._loop.follow(job)

    def _check_contexts(self, jobs: Iterable[Job]) -> None:
        """A model that is loaded again may get a smaller KV pool than a request was made for."""
        plans = self._loader.plans
        for job in (each for each in jobs if isinstance(each, Request)):
            plan, tokens = plans.get(job.model), job.answer_start + job.max_tokens
            if plan and tokens > plan.max_model_len:
                detail = f"the request was made for {tokens}, before the model was reloaded"
                raise ContextLengthError(plan.max_model_len, detail, "prompt")
            if loaded := self._residency.loaded.get(job.model):
                cast(TextModel, loaded.model).check_beams(job)


def _as_config(model: str | os.PathLike[str] | ModelConfig) -> ModelConfig:
    return model if isinstance(model, ModelConfig) else ModelConfig(model)


def _stop(residency: Residency, loop: EngineLoop) -> None:
    residency.close()
    loop.close()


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

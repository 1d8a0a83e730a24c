"""What each name stands for: a model that is offered, one that is loaded, or an adapter of one."""

import math
from dataclasses import dataclass, replace

from npu_engine.config import ModelConfig
from npu_engine.device.ledger import Ledger
from npu_engine.errors import InvalidRequestError, UnknownModelError
from npu_engine.loading.catalog import Catalog, Offer, offer_of
from npu_engine.loading.residency import Residency, State
from npu_engine.pipelines.generate.adapter_registry import AdapterRegistry
from npu_engine.pipelines.served import Ability, ServedModel
from npu_engine.pipelines.transcribe.transcription import SpeechModel

SPEECH_ALIAS = "whisper-1"  # All that many clients can ask for. It names the first speech model.


@dataclass(frozen=True, kw_only=True)
class ModelStatus:
    """A model or an adapter, at this moment. An adapter has its base's state."""

    name: str
    base_name: str  # Its own name, unless it is an adapter.
    state: State
    abilities: frozenset[Ability]  # Empty if its config cannot be read.
    max_model_len: int | None  # Until it is loaded, the most that it may be, if that is known.
    memory_bytes: int = 0  # Reserved for it on the host, its whole KV pool included.
    waiting: int = 0  # Leases that wait for it to be loaded.
    error: str | None = None  # Why its last load failed, or its config cannot be read.
    model_type: str = ""  # As in its config.json.
    unloads_at: float = math.inf  # If no request comes first, by `time.monotonic`.


class Directory:
    """It reads no file and takes no lock, so an event loop may call it."""

    def __init__(
        self, catalog: Catalog, residency: Residency, adapters: AdapterRegistry, ledger: Ledger
    ) -> None:
        self._catalog, self._residency = catalog, residency
        self._adapters, self._ledger = adapters, ledger

    def statuses(self) -> dict[str, ModelStatus]:
        models = {name: self._status(name, offer) for name, offer in self._models().items()}
        adapters = {
            name: replace(base, name=name, memory_bytes=0, waiting=0)
            for name, files in self._adapters.offered.items()
            if (base := models.get(files.base))
        }
        return models | adapters

    def resolve(
        self, name: str | None, kind: type[ServedModel], ability: Ability | None
    ) -> tuple[str, ModelConfig]:
        """The model or adapter of that name, or the first that is able, with its base's config."""
        models, adapters = self._models(), self._adapters.offered
        offers = models | {n: models[f.base] for n, f in adapters.items() if f.base in models}
        if name == SPEECH_ALIAS and name not in offers:
            name = next((n for n, o in offers.items() if issubclass(o.kind, SpeechModel)), name)

        def is_able(offer: Offer) -> bool:
            return issubclass(offer.kind, kind) and ability in (None, *offer.abilities)

        # One whose config could not be read is tried, so that the caller hears why.
        if name in offers and (is_able(offers[name]) or offers[name].error):
            return name, offers[name].config
        able = [each for each, offer in offers.items() if is_able(offer) and not offer.error]
        if name is None and able:
            return able[0], offers[able[0]].config
        action = ability or "take text"
        advice = f"use {', '.join(able[:20])}" if able else f"no model here can {action}"
        if name is not None and name not in offers:
            raise UnknownModelError(f"The model {name[:200]!r} is not served; {advice}.", "model")
        problem = "The request names no model" if name is None else f"{name} cannot {action}"
        raise InvalidRequestError(f"{problem}; {advice}.", "model")

    def adapter_bases(self, name: str | None) -> list[str]:
        """Those that an adapter may be for. Of a folder's models, only loaded ones need no name."""
        models = self._models()
        if name is not None and name not in models:
            raise UnknownModelError(f"No base model is called {name!r:.200}.", "base_model_name")
        loaded = self._residency.loaded
        likely = {*self._catalog.named, *loaded} if name is None else {name}
        return [
            each
            for each, offer in models.items()
            if each in likely and "generate" in offer.abilities
            # An artifact may have slots that were not asked for.
            if each in loaded or each == name or offer.config.enable_lora
        ]

    def _models(self) -> dict[str, Offer]:
        """One that is loaded speaks for itself, whatever has become of its files."""
        offers = dict(self._catalog.offers)
        for name, slot in self._residency.slots.items():
            if loaded := slot.loaded:
                offers[name] = offer_of(slot.config, loaded.model)
        return offers

    def _status(self, name: str, offer: Offer) -> ModelStatus:
        slot = self._residency.slots.get(name)
        return ModelStatus(
            name=name,
            base_name=name,
            state=slot.state if slot else "unloaded",
            abilities=offer.abilities,
            max_model_len=offer.max_model_len,
            memory_bytes=self._ledger.held(name),
            waiting=len(slot.waiting) if slot else 0,
            error=None if slot else offer.error or self._residency.errors.get(name),
            model_type=offer.model_type,
            unloads_at=slot.last_used + slot.idle_limit if slot else math.inf,
        )

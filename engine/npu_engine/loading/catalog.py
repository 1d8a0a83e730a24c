"""The models that an engine offers, loaded or not, and what their configs say that they can do."""

import logging
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npu_engine.config import ModelConfig
from npu_engine.errors import LoadError
from npu_engine.loading.builders import encode, states
from npu_engine.loading.models_dir import find_models, signature
from npu_engine.loading.source import ModelSource
from npu_engine.pipelines.draw.model import DiffusionModel
from npu_engine.pipelines.encode.depth import DepthEstimator
from npu_engine.pipelines.encode.detection import Detector
from npu_engine.pipelines.encode.media import MediaEncoder
from npu_engine.pipelines.encode.model import EncoderModel, encoder_abilities
from npu_engine.pipelines.encode.states import StatesModel
from npu_engine.pipelines.forecast.model import ForecastModel
from npu_engine.pipelines.generate.model import TextModel
from npu_engine.pipelines.served import Ability, ServedModel
from npu_engine.pipelines.transcribe.transcription import SpeechModel
from npu_engine.runtime.interpreter import giving_way

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Offer:
    config: ModelConfig
    kind: type[ServedModel] = ServedModel
    abilities: frozenset[Ability] = frozenset()
    max_model_len: int | None = None
    error: str | None = None  # Why its config cannot be read. Nothing else is then known.
    model_type: str = ""


def offer_of(config: ModelConfig, loaded: ServedModel) -> Offer:
    return Offer(
        config, type(loaded), loaded.abilities, loaded.max_model_len, model_type=loaded.model_type
    )


def describe(config: ModelConfig) -> Offer:
    """It reads no weights and no tokenizer, and builds no network."""
    source = ModelSource(config)

    def offer(kind: type[ServedModel], *abilities: Ability, context: int | None = None) -> Offer:
        return Offer(
            config, kind, frozenset(abilities), context, model_type=source.model_config.model_type
        )

    with source.checkpoint.reading("config.json"):
        match source.pipeline:
            case "generate" | "generate_traced" | "generate_from_images" | "seq2seq":
                sees: list[Ability] = ["see"] if source.family.vision else []
                return offer(TextModel, "generate", *sees, context=source.context())
            case "encode_text":
                pooling = encode.pooling_of(source)
                abilities = encoder_abilities(encode.text_labels(source, pooling), pooling)
                context = source.context(encode.longest_text(source, pooling))
                return offer(EncoderModel, *abilities, context=context)
            case "encode_media":
                return offer(
                    MediaEncoder, "classify" if encode.classifies_media(source) else "embed"
                )
            case "states":
                ranks: list[Ability] = ["rerank"] if states.is_retriever(source) else []
                return offer(StatesModel, "pool", *ranks, context=source.context())
            case "detect":
                return offer(Detector, "detect")
            case "depth":
                return offer(DepthEstimator, "estimate_depth")
            case "diffusion":
                return offer(DiffusionModel, "draw")
            case "whisper" | "ctc":
                return offer(SpeechModel, "transcribe")
            case "forecast" | "forecast_quantiles":
                return offer(ForecastModel, "forecast")


class Catalog:
    """First the models that were named, and then those of a folder."""

    def __init__(self, named: Sequence[ModelConfig], folder: ModelConfig | None) -> None:
        """The `model` of `folder` is its path, and its settings are for all that is in it."""
        names = [config.served_name for config in named]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise LoadError(
                f"Two models are called {repeated}; name them with --served-model-name."
            )
        if folder:
            folder = replace(folder, model=Path(folder.model).expanduser().absolute())
            if not Path(folder.model).is_dir():
                raise LoadError(f"--models-dir is {folder.model}, which is not a folder.")
        self._folder = folder
        # The others are about to be loaded, and `learn` from that.
        self.named = {c.served_name: describe(c) if c.lazy else Offer(c) for c in named}
        # Replaced, never changed, so that any thread can read it.
        self.offers: Mapping[str, Offer] = self.named
        self._signatures: Mapping[str, object] = {}
        self._scanning = threading.Lock()
        self.rescan(())

    def learn(self, model: ServedModel) -> None:
        """Of a named model, before any other thread uses the catalog."""
        offer = self.named[model.name] = offer_of(self.named[model.name].config, model)
        self.offers = {**self.offers, model.name: offer}

    def rescan(self, adapters: Collection[str]) -> None:
        """Only new and changed models are read. `adapters` keep their names."""
        if self._folder is None:
            return
        with self._scanning:
            offers, signatures = dict(self.named), {}
            for name, path in find_models(Path(self._folder.model)).items():
                if name in offers or name in adapters:
                    continue
                signatures[name] = path, signature(path)
                if signatures[name] == self._signatures.get(name):
                    offers[name] = self.offers[name]
                else:
                    with giving_way():
                        offers[name] = _describe_found(replace(self._folder, model=path, name=name))
            self.offers, self._signatures = offers, signatures


def _describe_found(config: ModelConfig) -> Offer:
    """One bad file, or one that is still being copied, must not hide the others."""
    try:
        return describe(config)
    except Exception as error:
        logger.warning("%s cannot be served as it is: %s", config.served_name, error)
        return Offer(config, error=str(error))

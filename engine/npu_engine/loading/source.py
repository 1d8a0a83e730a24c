"""Where a model comes from: a checkpoint or an artifact, as far as its config tells of it."""

import copy
import logging
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import transformers

from npu_engine.config import COMPILED_SETTINGS, ModelConfig, flag
from npu_engine.errors import LoadError
from npu_engine.models.config_keys import apply_shared_keys
from npu_engine.models.families import family_of
from npu_engine.models.family import Pipeline
from npu_engine.models.spec import StackSpec
from npu_engine.text.tokenizer import Tokenizer
from npu_engine.weights import artifact
from npu_engine.weights.checkpoint import Checkpoint
from npu_engine.weights.gguf.checkpoint import GgufCheckpoint
from npu_engine.weights.model_files import ModelFiles
from npu_engine.weights.pipeline import PipelineCheckpoint

logger = logging.getLogger(__name__)

Spec = TypeVar("Spec", bound=StackSpec)
_ADAPTER_SETTINGS = ("enable_lora", "max_loras", "max_lora_rank")
_DRAFT_SETTINGS = ("enable_prefix_caching", "kv_cache_dtype")  # Which a draft model inherits.
# What an artifact means by leaving out a setting that came later.
_FIRST_SETTINGS: dict[str, Any] = {"model_impl": "native"}


def _open(files: ModelFiles) -> Checkpoint:
    if files.gguf_files:
        return GgufCheckpoint(files)
    return PipelineCheckpoint(files) if files.is_pipeline else Checkpoint(files)


class ModelSource:
    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        name = os.fspath(config.model)
        folder = Path(name).expanduser()
        self.artifact = artifact.Artifact(folder) if artifact.is_artifact(folder) else None
        stored_in = folder / artifact.MODEL if self.artifact else None
        files = ModelFiles(name, stored_in, config.revision)
        self.checkpoint = _open(files)
        stored = _FIRST_SETTINGS | self.artifact.settings if self.artifact else {}
        self.family = family_of(self.checkpoint, stored.get("model_impl", config.model_impl))
        self.checkpoint.rename = self.family.rename
        self.model_config: Any = self.family.inner_config(
            self.checkpoint.config(self.family.config_type)
        )
        if paired := self.family.by_text_model:
            if (kind := self.model_config.text_config.model_type) not in paired:
                known = " or ".join(paired)
                raise LoadError(
                    f"{name} has a language model of type {kind!r}; use one of {known}."
                )
            self.family = paired[kind]
        # A decoder is an encoder if sentence-transformers saved it, or if it attends both ways.
        stated = self.checkpoint.raw_config
        both_ways = stated.get("is_causal") is False or stated.get("use_bidirectional_attention")
        is_encoder = self.checkpoint.has_modules or both_ways
        is_embedder = is_encoder and self.family.pipeline == "generate"
        self.pipeline: Pipeline = "encode_text" if is_embedder else self.family.pipeline
        if self.artifact:
            self.config = self._as_compiled(self.artifact, stored)
        # So that an artifact keeps its kind, whatever families a later release has.
        self.config = replace(
            self.config,
            model_impl="transformers" if self.is_traced else "native",
        )
        self.draft = self._open_draft()

    @property
    def is_traced(self) -> bool:
        return self.pipeline in ("generate_traced", "states") and self.family.describe is None

    def fetch_all(self) -> None:
        if not self.artifact:
            self.checkpoint.files.fetch_all()
        if self.draft:
            self.draft.fetch_all()

    def changed(self, **settings: Any) -> Self:
        """The same model with other settings, which only a plan may give an artifact."""
        other = copy.copy(self)
        other.config = replace(self.config, **settings)
        return other

    def describe(self, kind: type[Spec], limit: int | None = None) -> Spec:
        """Its spec, which is of the kind that its pipeline takes. `limit` caps its context."""
        assert self.family.describe is not None
        with self.checkpoint.reading("config.json"):
            context = self.context(limit)
            spec = self.family.describe(self.model_config, context)
            try:
                spec = apply_shared_keys(self.model_config, spec)
            except LoadError as error:
                if not self.artifact:
                    raise
                # An earlier release compiled it, and what users have stored must still open.
                logger.warning("%s may not match its source: %s", self.checkpoint.name, error)
        assert isinstance(spec, kind)
        return spec

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.checkpoint, self.model_config, self.family.vision)

    def context(self, limit: int | None = None) -> int:
        return self._context(self.config.max_model_len, limit)

    def meta_model(self, **options: Any) -> Any:
        """For a tower, or a decoder that is traced."""
        # Imported here since it takes a second, which other families need not wait.
        from npu_engine.models.towers.meta_model import meta_model

        if self.family.is_headless:  # Its parts are found as in the model that has a head.
            kind = type(self.model_config).__name__.removesuffix("Config")
            options["architecture"] = f"{kind}ForConditionalGeneration"
        with self.checkpoint.reading("config.json"):
            return meta_model(self.checkpoint, self.model_config, self.family.rename, **options)

    def processor(self, *, for_audio: bool = False) -> Any:
        """Images take its Pillow path: torchvision does not import beside a CPU build of torch."""
        for name in ("preprocessor_config.json", "processor_config.json"):
            self.checkpoint.settings(name)  # So that an artifact keeps them.
        with self.checkpoint.reading("preprocessor_config.json"):
            kind = (
                transformers.AutoFeatureExtractor if for_audio else transformers.AutoImageProcessor
            )
            options: dict[str, Any] = {} if for_audio else {"backend": "pil"}
            return kind.from_pretrained(self.checkpoint.folder, trust_remote_code=False, **options)

    def _open_draft(self) -> "ModelSource | None":
        config = self.config
        if config.speculative_model is None or not self.pipeline.startswith("generate"):
            return None
        shared = {name: getattr(config, name) for name in _DRAFT_SETTINGS}
        # It makes no n-grams, but that setting gives it programs for several rows.
        return ModelSource(ModelConfig(config.speculative_model, speculative_ngram=True, **shared))

    def _context(self, *caps: int | None) -> int:
        return min(each for each in (self.family.context(self.model_config), *caps) if each)

    def _as_compiled(self, stored: artifact.Artifact, settings: dict[str, Any]) -> ModelConfig:
        asked = self.config
        with stored.reading(artifact.MANIFEST):
            compiled = replace(asked, **{name: settings[name] for name in COMPILED_SETTINGS})
            blocks = asked.num_kv_blocks or settings["num_kv_blocks"]
            compiled = replace(compiled, num_kv_blocks=blocks)
        takes_adapters = self.pipeline.startswith("generate")
        for name in filter(asked.states, COMPILED_SETTINGS):
            wanted, actual = getattr(asked, name), getattr(compiled, name)
            if name == "max_model_len":  # It is a cap.
                wanted, actual = self._context(wanted), self._context(actual)
            if wanted != actual and (takes_adapters or name not in _ADAPTER_SETTINGS):
                state = f"with {flag(name)} {actual}" if actual else f"without {flag(name)}"
                raise LoadError(
                    f"{self.checkpoint.name} was compiled {state}; leave that setting out, or "
                    "recompile the model with `npuserve compile`."
                )
        return compiled

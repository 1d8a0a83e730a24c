"""Where a model comes from: a checkpoint or an artifact, as far as its config tells of it."""

import copy
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from npu_engine.compiler import artifact
from npu_engine.config import COMPILED_SETTINGS, ModelConfig, flag
from npu_engine.errors import LoadError
from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.families import family_of
from npu_engine.models.spec import ModelSpec
from npu_engine.tasks.tokenizer import Tokenizer

_ADAPTER_SETTINGS = ("enable_lora", "max_loras", "max_lora_rank")


class Origin:
    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        name = os.fspath(config.model)
        folder = Path(name).expanduser()
        self.artifact = artifact.Artifact(folder) if artifact.is_artifact(folder) else None
        self.checkpoint = Checkpoint(name, folder / artifact.MODEL if self.artifact else None)
        self.family = family_of(self.checkpoint)
        self.model_config: Any = self.checkpoint.config(self.family.config_type)
        if paired := self.family.by_text_model:
            if (kind := self.model_config.text_config.model_type) not in paired:
                known = " or ".join(paired)
                raise LoadError(
                    f"{name} has a language model of type {kind!r}; use one of {known}."
                )
            self.family = paired[kind]
        if self.artifact:
            self.config = self._as_compiled(self.artifact)

    def changed(self, **settings: Any) -> Self:
        """The same model with other settings, which only a plan may give an artifact."""
        other = copy.copy(self)
        other.config = replace(self.config, **settings)
        return other

    def describe(self, limit: int | None = None) -> ModelSpec:
        with self.checkpoint.reading("config.json"):
            context = self._context(self.config.max_model_len, limit)
            return self.family.spec(self.model_config, context)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.checkpoint, self.model_config, self.family.vision)

    def blueprint(self) -> Any:
        """For the families that have a tower."""
        from npu_engine.models.towers.blueprint import blueprint  # It takes a second to import.

        with self.checkpoint.reading("config.json"):
            return blueprint(self.checkpoint, self.model_config)

    def _context(self, *caps: int | None) -> int:
        return min(each for each in (self.family.context(self.model_config), *caps) if each)

    def _as_compiled(self, stored: artifact.Artifact) -> ModelConfig:
        asked = self.config
        with stored.reading(artifact.MANIFEST):
            compiled = replace(asked, **{name: stored.settings[name] for name in COMPILED_SETTINGS})
            blocks = asked.num_kv_blocks or stored.settings["num_kv_blocks"]
            compiled = replace(compiled, num_kv_blocks=blocks)
        spec = self.describe(compiled.max_model_len)
        takes_adapters = spec.causal and not spec.encoder and not self.checkpoint.has_modules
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

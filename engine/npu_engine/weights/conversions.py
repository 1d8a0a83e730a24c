"""Reads a checkpoint as transformers would for one of its models: renamed, stacked and split."""

import re
from collections import defaultdict
from copy import deepcopy
from functools import cached_property
from typing import Any

from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

from npu_engine.weights.checkpoint import Checkpoint


class Conversions:
    def __init__(self, checkpoint: Checkpoint, model: Any) -> None:
        self._checkpoint, self._model = checkpoint, model
        mapping = get_model_conversion_mapping(model)
        self._renamings = [each for each in mapping if isinstance(each, WeightRenaming)]
        self._converters = [each for each in mapping if isinstance(each, WeightConverter)]

    def read(self, checkpoint: Checkpoint, names: list[str]) -> Tensor:
        """The model's tensor that has these names, of which a checkpoint need hold only one."""
        name = next((each for each in names if each in self._sources), None)
        if name is None:
            return checkpoint.tensor(names[0])  # It says what is missing.
        first_target, pattern, stored = self._sources[name][0]
        if pattern is None:
            return checkpoint.tensor(stored)
        converter: Any = deepcopy(self._converter_for(pattern))
        for _, pattern, stored in self._sources[name]:
            converter.add_tensor(first_target, stored, pattern, checkpoint.tensor(stored))
        with checkpoint.reading(f"the tensors of {name}"):
            result = converter.convert(first_target, self._model, self._model.config)[name]
        tensor: Tensor = result[0] if isinstance(result, list) else result
        return tensor

    @property
    def known_to_the_model(self) -> list[str]:
        """The stored tensors that it has a place for, such as a vision tower's, or says to skip."""
        skipped = "|".join(self._model._keys_to_ignore_on_load_unexpected or ()) or "$^"
        places = self._model.state_dict(keep_vars=True)
        return [
            stored
            for name, sources in self._sources.items()
            for _, _, stored in sources
            if name in places or re.search(skipped, name) or re.search(skipped, stored)
        ]

    @cached_property
    def _sources(self) -> dict[str, list[tuple[str, str | None, str]]]:
        """By the model's name: the converter's first target, its pattern, and a stored name."""
        places, prefix = self._model.state_dict(keep_vars=True), self._model.base_model_prefix
        sources = defaultdict(list)
        for stored in sorted(self._checkpoint.tensor_files, key=dot_natural_key):
            name, pattern = rename_source_key(
                stored, self._renamings, self._converters, prefix, places
            )
            if name not in places and stored in places:
                name, pattern = stored, None
            first, *others = self._converter_for(pattern).target_patterns if pattern else [name]
            for target in (name, *(name.replace(first, other) for other in others)):
                sources[target].append((name, pattern, stored))
        return dict(sources)

    def _converter_for(self, pattern: str) -> WeightConverter:
        return next(each for each in self._converters[::-1] if pattern in each.source_patterns)

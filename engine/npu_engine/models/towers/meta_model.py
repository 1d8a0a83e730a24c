"""One of transformers' own models with no weights, and where a checkpoint keeps each of them."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key
from transformers.masking_utils import eager_mask
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from npu_engine.models.layers import placeholder
from npu_engine.models.towers.attention import ATTENTION, MASKED_ATTENTION, attend
from npu_engine.weights.checkpoint import Checkpoint

_LARGEST_BUFFER = 1 << 26
transformers.AttentionInterface.register(ATTENTION, attend)
transformers.AttentionInterface.register(MASKED_ATTENTION, attend)
transformers.AttentionMaskInterface.register(MASKED_ATTENTION, eager_mask)


def meta_model(
    checkpoint: Checkpoint,
    config: Any,
    rename: Callable[[str], str],
    attention: str = ATTENTION,
    architecture: str = "",
) -> Any:
    """Its parameters have only a shape, but the buffers that it computes for itself are real.

    From then on, the checkpoint's tensors answer to this model's names for them, after `rename`.
    """
    kind, config = _class_for(architecture or checkpoint.architecture, config)
    with without_values():
        model = kind._from_config(
            _without_own_code(copy.deepcopy(config)),
            attn_implementation=attention,
            experts_implementation="eager",
            dtype="float32",
        )
    renamings = [r for r in get_model_conversion_mapping(model) if isinstance(r, WeightRenaming)]
    prefix, state = model.base_model_prefix, model.state_dict()
    checkpoint.rename = lambda name: rename_source_key(rename(name), renamings, [], prefix, state)[
        0
    ]
    return model.eval()


@contextmanager
def without_values() -> Iterator[None]:
    """For making a module whose parameters have only a shape."""
    with _NoLargeTensors(), register_module_parameter_registration_hook(_without_values):  # type: ignore[arg-type]
        yield


def _class_for(architecture: str, config: Any) -> tuple[Any, Any]:
    """And the part of the config that it takes."""
    usual = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    # A checkpoint may name a class of its own, where transformers uses another type's.
    name = architecture if hasattr(transformers, architecture) else usual or architecture
    kind = getattr(transformers, name)
    if not issubclass(kind, transformers.PreTrainedModel):
        raise ValueError(f"{name} is not a model")
    for part in (config, config.get_text_config()):
        if isinstance(part, kind.config_class):
            return kind, part
    if name != usual:
        raise ValueError(f"{name} is not a model of type {config.model_type}")
    return kind, config


class _NoLargeTensors(TorchFunctionMode):
    """A parameter is allocated before it is registered, and a stack of experts may not fit."""

    def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if call in (torch.empty, torch.zeros, torch.ones) and args:
            shape = args if isinstance(args[0], int) else args[0]
            options = (
                options | {"device": "meta"} if math.prod(shape) > _LARGEST_BUFFER else options
            )
        return call(*args, **options)


def _without_own_code(config: Any) -> Any:
    """A model builds its parts through the auto classes, which would offer to run that."""
    vars(config).pop("auto_map", None)
    for part in filter(None, (getattr(config, name) for name in config.sub_configs)):
        _without_own_code(part)
    return config


def _without_values(_: nn.Module, __: str, parameter: nn.Parameter) -> nn.Parameter:
    return parameter if parameter.is_meta else placeholder(*parameter.shape)

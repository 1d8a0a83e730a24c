"""Settings that change what transformers computes, whatever the family.

Each is honoured, or refused by name before any weight is downloaded. A family sees to its own keys,
and tests/models/test_config_keys.py fails if transformers reads one that nothing here has read.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from npu_engine.errors import LoadError
from npu_engine.models.spec import DecoderSpec, LayerSpec, StackSpec
from npu_engine.weights.checkpoint import Checkpoint

Spec = TypeVar("Spec", bound=StackSpec)

UNSUPPORTED_KEYS = (
    *("add_cross_attention", "attention_chunk_size", "kv_sharing_modes", "num_kv_shared_layers"),
    *("per_layer_config", "configuration_files", "transformers_weights"),
)


def check_storage(checkpoint: Checkpoint) -> None:
    """Refuse adapters, and weights that are quantized in an unknown way."""
    _ = checkpoint.scheme
    if checkpoint.settings("adapter_config.json") is not None:
        raise LoadError(
            f"{checkpoint.name} has an adapter_config.json, which transformers would apply to its "
            "weights; move the adapter to a folder of its own, and give that to --lora-modules."
        )


def check_shared_keys(config: Any, refused: Sequence[str] = ()) -> list[Any]:
    """Gives the config and its parts. Keys in `refused` may not be stated at all."""
    parts = [config, *filter(None, (getattr(config, name) for name in config.sub_configs))]
    for stated in (part.to_dict() for part in parts):
        found = [*filter(stated.get, UNSUPPORTED_KEYS), *(k for k in refused if k in stated)]
        if found:
            raise unsupported(found[0], stated[found[0]])
    return parts


def apply_shared_keys(config: Any, spec: StackSpec) -> StackSpec:
    """`spec` is what the config's family made of it."""
    has_encoder = isinstance(spec, DecoderSpec) and spec.encoder is not None
    text = getattr(config, "text_config", config)
    for part in check_shared_keys(config):
        if (is_causal := getattr(part, "is_causal", None)) is None:
            continue
        # transformers hands it to every attention layer, so no value suits two kinds of stack.
        if has_encoder or part is not text or (is_causal and not spec.causal):
            raise unsupported("is_causal", is_causal)
        if not is_causal and text is not config:
            raise unsupported("text_config.is_causal", is_causal)
        if not is_causal and spec.causal:
            spec = bidirectional(spec)
    if spec.causal:
        _check_window(text, spec)
    return spec


def bidirectional(spec: Spec) -> Spec:
    """It can no longer generate, and so is an encoder."""

    def widened(_: int, layer: LayerSpec) -> LayerSpec:
        # On two sides, transformers' `sliding_window` does not count the token itself.
        return layer.with_mixer(window=layer.mixer.window + 1) if layer.mixer.window else layer

    return replace(spec.with_layers(widened), causal=False)


def check_layer_types(config: Any) -> None:
    kinds = getattr(config, "layer_types", None) or ()
    if unknown := {*kinds} - {"full_attention", "sliding_attention"}:
        raise unsupported("layer_types", min(unknown))


def _check_window(config: Any, spec: StackSpec) -> None:
    """transformers' KV cache slides by these keys, even in a family whose masks do not."""
    window, kinds = getattr(config, "sliding_window", None), getattr(config, "layer_types", None)
    check_layer_types(config)
    if not window or window >= spec.context:
        return
    kinds = kinds or ["sliding_attention"] * len(spec.layers)
    if [kind == "sliding_attention" for kind in kinds] != [
        bool(n.mixer.window) for n in spec.layers
    ]:
        key = (
            "layer_types" if any(layer.mixer.window for layer in spec.layers) else "sliding_window"
        )
        raise LoadError(
            f"A {config.model_type} model does not follow {key}; remove that from config.json, "
            f"or set --max-model-len to at most {window}."
        )


def unsupported(key: str, value: object) -> LoadError:
    return LoadError(f"{key} = {value!r:.100} is not supported; use a model without it.")

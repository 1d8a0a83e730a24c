"""sentence-transformers' files for a model that embeds or reranks, by its `pooling_type`."""

import json
import re
from dataclasses import replace
from typing import Any

from gguf import PoolingType
from torch import Tensor

from npu_engine.weights.gguf.architectures.model import Description, GgufModel
from npu_engine.weights.gguf.names import Config, Module

_MODES = {PoolingType.MEAN: "mean", PoolingType.CLS: "cls", PoolingType.LAST: "lasttoken"}
_LABELS = "classifier.output_labels"


def with_pooling(model: GgufModel, description: Description) -> Description:
    kind: Any = model.keys.get("pooling_type", int, 0)
    if kind in _MODES:
        return _embedder(model, description, _MODES[kind])
    if kind not in (PoolingType.NONE, PoolingType.RANK):
        raise model.keys.unsupported("pooling_type")
    is_decoder = description.config["architectures"][0].endswith("ForCausalLM")
    if kind == PoolingType.RANK and is_decoder and "rerank" in model.templates:
        return _reranker(model, description)
    if kind == PoolingType.RANK and "id2label" not in description.config:
        raise model.keys.unsupported("pooling_type")
    return description


def _embedder(model: GgufModel, description: Description, mode: str) -> Description:
    """A file does not say whether the original normalized its vectors. llama.cpp always does."""
    steps = {"": "Transformer", "1_Pooling": "Pooling"}
    settings: dict[str, Any] = {"1_Pooling/config.json": {"pooling_mode": mode}}
    dense = []
    for number in (2, 3):
        model.keys.ignore(f"dense_{number}_feat_in", f"dense_{number}_feat_out")
        if (stored := f"dense_{number}.weight") in model.tensors:
            steps[folder := f"{number}_Dense"] = "Dense"
            settings[f"{folder}/config.json"] = {
                "out_features": model.shape(stored)[0],
                "bias": False,
                "activation_function": "Identity",
            }
            dense.append(Module(f"{folder}/linear.weight", stored=(stored,)))
    steps[f"{len(steps)}_Normalize"] = "Normalize"
    settings["modules.json"] = [{"path": path, "type": kind} for path, kind in steps.items()]
    return replace(description, modules=[*description.modules, *dense], settings=settings)


def _yes_less_no(_: Config, rows: Tensor) -> Tensor:
    return rows[:1].float() - rows[1:].float()


def _reranker(model: GgufModel, description: Description) -> Description:
    """As Qwen3's: the converter keeps the head's rows for "yes" and "no", and adds a prompt."""
    if model.keys.array(_LABELS, str) != ["yes", "no"]:
        raise model.keys.unsupported(_LABELS)
    model.check_size("cls.output.weight", 0, _LABELS, 2)
    (architecture,) = description.config["architectures"]
    config = description.config | {
        "architectures": [architecture.replace("CausalLM", "SequenceClassification")],
        "id2label": {0: "LABEL_0"},
        "pad_token_id": None,
    }
    score = Module("score.weight", _yes_less_no, ("cls.output.weight",))
    as_messages = {"modality_config": {"message": {"format": "flat"}}}
    return Description(
        config,
        [*description.modules, score],
        {"sentence_bert_config.json": as_messages},
        _as_chat_template(model.templates.get("rerank", str)),
    )


def _as_chat_template(prompt: str) -> str:
    """From a text with "{query}" and "{document}" in it, which become messages with those roles."""
    parts = re.split(r"\{(query|document)\}", prompt)
    expressions = [
        f"(messages | selectattr('role', 'eq', '{part}') | first).content"
        if index % 2
        else json.dumps(part, ensure_ascii=False)
        for index, part in enumerate(parts)
    ]
    return "".join(f"{{{{ {expression} }}}}" for expression in expressions)

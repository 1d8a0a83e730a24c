"""What a checkpoint says of how to use its encoder, in sentence-transformers' files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.errors import LoadError
from npu_engine.models.families.bert import SEQUENCE
from npu_engine.models.spec import DenseSpec
from npu_engine.weights.checkpoint import Checkpoint

# Each takes the states [tokens, width] that count, and their places from 1.
POOLINGS: dict[str, Callable[[Array, Array], Array]] = {
    "cls": lambda states, _: states[0],
    "max": lambda states, _: states.max(axis=0),
    "mean": lambda states, _: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(axis=0) / len(states) ** 0.5,
    "weightedmean": lambda states, places: (states * places[:, None]).sum(axis=0) / places.sum(),
    "lasttoken": lambda states, _: states[-1],
}
# The older form of a pooling config has a flag for each.
_FLAGS = dict(
    zip(
        [
            "cls_token",
            "max_tokens",
            "mean_tokens",
            "mean_sqrt_len_tokens",
            "weightedmean_tokens",
            "lasttoken",
        ],
        POOLINGS,
        strict=True,
    )
)
_ACTIVATIONS = {"Identity": "identity", "Tanh": "tanh", "ReLU": "relu", "GELU": "gelu"}
_UNSUPPORTED = (
    *("processing_kwargs", "query_expansion", "query_length", "document_length"),
    *("config_args", "config_kwargs", "tokenizer_name_or_path"),
)


@dataclass
class PoolingConfig:
    """With no such files, a model is mean-pooled, as sentence-transformers would do."""

    max_length: int | None = None
    lower_case: bool = False
    pools: bool = False  # Whether it names a pooling, and so is made for embeddings.
    poolings: Sequence[str] = ("mean",)
    pools_prompt: bool = True
    dense: list[DenseSpec] = field(default_factory=list)
    normalizes: bool = False
    kept_dimensions: int | None = None  # Cut last, so what is kept is not of unit length.
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str | None = None
    score_activation: str = "Sigmoid"
    # A reranker may be a language model: the ids of its "yes" and, if it has one, its "no".
    score_tokens: Sequence[int] = ()
    # If a pair is written by the chat template, that template's options.
    template_options: Mapping[str, Any] | None = None

    def prompt(self, name: str | None = None) -> str:
        return self.prompts.get(name or self.default_prompt or "", "")

    def pool(self, states: Array, prompt_tokens: int) -> Array:
        first = 0 if self.pools_prompt else min(prompt_tokens, len(states) - 1)
        places = np.arange(first + 1, len(states) + 1, dtype=np.float32)
        return np.concatenate([POOLINGS[mode](states[first:], places) for mode in self.poolings])


def read_pooling_config(checkpoint: Checkpoint) -> PoolingConfig:
    with checkpoint.reading("its sentence-transformers files"):
        transformer = checkpoint.settings("sentence_bert_config.json") or {}
        whole = checkpoint.settings("config_sentence_transformers.json") or {}
        config = checkpoint.raw_config
        activation = (
            whole.get("activation_fn")
            or (config.get("sentence_transformers") or {}).get("activation_fn")
            or config.get("sbert_ce_default_activation_function")
            or "Sigmoid"
        )
        length, kept = transformer.get("max_seq_length"), whole.get("truncate_dim")
        pooling = PoolingConfig(
            max_length=None if length is None else int(length),
            lower_case=bool(transformer.get("do_lower_case")),
            kept_dimensions=None if kept is None else int(kept),
            prompts={name: str(text or "") for name, text in (whole.get("prompts") or {}).items()},
            default_prompt=whole.get("default_prompt_name"),
            score_activation=_one_of(activation, ("Sigmoid", "Identity", "Tanh"), checkpoint),
        )
        for index, module in enumerate(checkpoint.settings("modules.json") or ()):
            _add_module(pooling, index, module, checkpoint)
        is_reranker = bool(pooling.score_tokens) or checkpoint.architecture.endswith(SEQUENCE)
        _read_input_form(pooling, transformer, takes_pairs=is_reranker and not pooling.pools)
    return pooling


def _read_input_form(
    pooling: PoolingConfig, transformer: Mapping[str, Any], takes_pairs: bool
) -> None:
    """Refuses what would make sentence-transformers take other tokens, or other outputs."""
    if (message := (transformer.get("modality_config") or {}).get("message")) is not None:
        if not takes_pairs:
            raise ValueError("its modality_config wraps texts as messages, as only a reranker may")
        _require(message, "format", "flat")
        others = dict(transformer.get("processing_kwargs") or {})
        options = dict(others.pop("chat_template", {}))
        pooling.template_options = {
            "add_generation_prompt": options.pop("add_generation_prompt", False)
        }
        transformer = {**transformer, "processing_kwargs": others or options}
    for key in filter(transformer.get, _UNSUPPORTED):
        raise ValueError(f"{key} is not supported")
    text = (transformer.get("modality_config") or {}).get("text") or {}
    _require(text, "method_output_name", "last_hidden_state", "logits")
    tasks = ["feature-extraction", "sequence-classification"]
    _require(
        transformer, "transformer_task", *(["text-generation"] if pooling.score_tokens else tasks)
    )


def _require(settings: Mapping[str, Any], key: str, *supported: str) -> None:
    if settings.get(key) not in (None, *supported):
        raise ValueError(f"{key} = {settings[key]!r:.100} is not supported")


def _add_module(
    pooling: PoolingConfig, index: int, module: Mapping[str, Any], checkpoint: Checkpoint
) -> None:
    """After the transformer: a LogitScore, or a pooling, any dense layers and a normalization."""
    later = () if pooling.normalizes or pooling.score_tokens else ("Dense", "Normalize")
    kind = _one_of(
        module["type"],
        [("Transformer",), ("Pooling", "LogitScore"), later][min(index, 2)],
        checkpoint,
    )
    folder = module["path"]
    if "/" in folder or folder.startswith(".") or (kind == "Transformer" and folder):
        raise ValueError(f"its {kind} module is in the unexpected folder {folder!r}")
    if kind == "Pooling":
        config = checkpoint.settings(f"{folder}/config.json")
        flagged = [mode for flag, mode in _FLAGS.items() if config.get(f"pooling_mode_{flag}")]
        modes = config.get("pooling_mode") or flagged or "mean"
        modes = [modes] if isinstance(modes, str) else modes
        pooling.poolings = [_one_of(mode, list(POOLINGS), checkpoint) for mode in modes]
        pooling.pools, pooling.pools_prompt = True, config.get("include_prompt", True)
    elif kind == "LogitScore":
        config = checkpoint.settings(f"{folder}/config.json")
        _require(config, "module_input_name", "causal_logits")
        no = config.get("false_token_id")
        pooling.score_tokens = [int(config["true_token_id"]), *([] if no is None else [int(no)])]
    elif kind == "Dense":
        config = checkpoint.settings(f"{folder}/config.json")
        if config.get("use_residual"):
            raise ValueError("a Dense module with use_residual is not supported")
        name = _one_of(config.get("activation_function", "Tanh"), list(_ACTIVATIONS), checkpoint)
        columns, bias = int(config["out_features"]), config.get("bias", True)
        pooling.dense.append(DenseSpec(f"{folder}/linear", columns, _ACTIVATIONS[name], bias=bias))
    if kind in ("Dense", "Normalize"):
        for key in ("module_input_name", "module_output_name"):
            _require(checkpoint.settings(f"{folder}/config.json") or {}, key, "sentence_embedding")
    pooling.normalizes = kind == "Normalize"


def _one_of(path: str, supported: Sequence[str], checkpoint: Checkpoint) -> str:
    """A class's name. It is only compared, and never imported."""
    package, _, name = path.rpartition(".")
    if name not in supported or package.partition(".")[0] not in (
        "",
        "sentence_transformers",
        "torch",
    ):
        expected = " or ".join(supported) or "nothing more"
        raise LoadError(
            f"{checkpoint.name} uses {path!r:.200}, where only {expected} is supported."
        )
    return name

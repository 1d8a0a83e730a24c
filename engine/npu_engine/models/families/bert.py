"""BERT, whose config and names the other text encoders start from."""

from typing import Any

from npu_engine.models.family import Family, activation_named, in_layers, require, stored_as
from npu_engine.models.spec import DenseSpec, LayerSpec, ModelSpec, NormSpec

SEQUENCE, TOKEN, MASKED = "ForSequenceClassification", "ForTokenClassification", "ForMaskedLM"
ARCHITECTURES = (SEQUENCE, TOKEN, MASKED, "Model", "ForPreTraining")
POOLER = r"pooler\.dense\.(weight|bias)"

LAYER = {
    **{f"attention.{part}": f"attention.self.{part}" for part in ("query", "key", "value")},
    "attention.output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "mlp.up": "intermediate.dense",
    "mlp.down": "output.dense",
    "mlp_norm": "output.LayerNorm",
}


def embedding_names(root: str) -> dict[str, str]:
    return {
        "embed.table": f"{root}.embeddings.word_embeddings",
        "embed.positions": f"{root}.embeddings.position_embeddings",
        "embed.types": f"{root}.embeddings.token_type_embeddings",
        "embed.norm": f"{root}.embeddings.LayerNorm",
    }


def like_bert(config: Any, context: int, **differences: Any) -> ModelSpec:
    require(config, is_decoder=False)
    if hasattr(config, "position_embedding_type"):
        require(config, position_embedding_type="absolute")
    head_dim = config.hidden_size // config.num_attention_heads
    fields = {
        "context": context,
        "vocab_size": config.vocab_size,
        "width": config.hidden_size,
        "layers": [LayerSpec(head_dim**-0.5, None)] * config.num_hidden_layers,
        "heads": config.num_attention_heads,
        "kv_heads": config.num_attention_heads,
        "head_dim": head_dim,
        "mlp_width": differences.get("mlp_width") or config.intermediate_size,
        "activation": differences.get("activation") or activation_named(config.hidden_act),
        "norm": differences.get("norm") or NormSpec(config.layer_norm_eps, centered=True),
        "norm_place": "sum",
        "learned_positions": getattr(config, "max_position_embeddings", 0),
        "segment_types": getattr(config, "type_vocab_size", 0),
        **dict.fromkeys(("causal", "gated_mlp", "final_norm"), False),
        **dict.fromkeys(("qkv_bias", "output_bias", "mlp_bias", "embedding_norm"), True),
    }
    return ModelSpec(**fields | differences)


def labels(config: Any, source: str = "classifier") -> list[DenseSpec]:
    return [DenseSpec(source, config.num_labels)]


def vocabulary(config: Any, source: str) -> DenseSpec:
    return DenseSpec(source, config.vocab_size, tied=config.tie_word_embeddings)


def _pooled_labels(config: Any) -> list[DenseSpec]:
    return [DenseSpec("bert.pooler.dense", config.hidden_size, "tanh"), *labels(config)]


def _masked(config: Any) -> list[DenseSpec]:
    root, activation = "cls.predictions.transform", activation_named(config.hidden_act)
    transform = DenseSpec(f"{root}.dense", config.hidden_size, activation, f"{root}.LayerNorm")
    return [transform, vocabulary(config, "cls.predictions.decoder")]


BERT = Family(
    like_bert,
    embedding_names("bert") | in_layers("bert.encoder.layer", LAYER),
    {"cls.predictions.decoder": stored_as("cls.predictions")},
    unused=(POOLER, r"cls\.(predictions|seq_relationship)\..+"),
    architectures=ARCHITECTURES,
    heads={SEQUENCE: _pooled_labels, TOKEN: labels, MASKED: _masked},
)

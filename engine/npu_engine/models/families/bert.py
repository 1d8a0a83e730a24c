"""BERT, whose config and names the other text encoders start from."""

from typing import Any

from npu_engine.models.family import Family, activation_named, in_layers, require, stored_as
from npu_engine.models.spec import (
    DenseSpec,
    EmbedSpec,
    LayerSpec,
    MlpSpec,
    NormSpec,
    StackSpec,
    TokenEmbedSpec,
    multi_head,
)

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


def token_embed(config: Any, positions: int, segment_types: int) -> TokenEmbedSpec:
    return TokenEmbedSpec(
        config.vocab_size, learned_positions=positions, segment_types=segment_types, has_norm=True
    )


def like_bert(
    config: Any,
    context: int,
    embed: EmbedSpec | None = None,
    *,
    mlp: MlpSpec | None = None,
    norm_eps: float | None = None,
    norms_first: bool = False,
) -> StackSpec:
    require(config, is_decoder=False)
    if hasattr(config, "position_embedding_type"):
        require(config, position_embedding_type="absolute")
    layer = LayerSpec(
        multi_head(config.hidden_size, config.num_attention_heads),
        mlp or MlpSpec(config.intermediate_size, activation_named(config.hidden_act), bias=True),
        "pre" if norms_first else "post",
    )
    return StackSpec(
        context=context,
        width=config.hidden_size,
        embed=embed or token_embed(config, config.max_position_embeddings, config.type_vocab_size),
        layers=[layer] * config.num_hidden_layers,
        norm=NormSpec(norm_eps or config.layer_norm_eps, centered=True),
        final_norm=norms_first,
    )


def labels(config: Any, source: str = "classifier") -> list[DenseSpec]:
    return [DenseSpec(source, config.num_labels)]


def vocabulary(config: Any, source: str) -> DenseSpec:
    return DenseSpec(source, config.vocab_size, tied=config.tie_word_embeddings)


def pooled_labels(config: Any, root: str = "bert") -> list[DenseSpec]:
    return [DenseSpec(f"{root}.pooler.dense", config.hidden_size, "tanh"), *labels(config)]


def masked(config: Any, norm: str = "LayerNorm") -> list[DenseSpec]:
    root, activation = "cls.predictions.transform", activation_named(config.hidden_act)
    transform = DenseSpec(f"{root}.dense", config.hidden_size, activation, f"{root}.{norm}")
    return [transform, vocabulary(config, "cls.predictions.decoder")]


BERT = Family(
    like_bert,
    embedding_names("bert") | in_layers("bert.encoder.layer", LAYER),
    {"cls.predictions.decoder": stored_as("cls.predictions")},
    pipeline="encode_text",
    unused=(POOLER, r"cls\.(predictions|seq_relationship)\..+"),
    architectures=ARCHITECTURES,
    heads={SEQUENCE: pooled_labels, TOKEN: labels, MASKED: masked},
)

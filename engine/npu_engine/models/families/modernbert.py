"""ModernBERT: rotary positions, a gated MLP, and in most layers a window on both sides."""

from dataclasses import replace
from typing import Any, cast

from npu_engine.models.config_keys import check_layer_types, unsupported
from npu_engine.models.families import bert
from npu_engine.models.family import Family, HeadInput, activation_named, in_layers
from npu_engine.models.rope import rope_for
from npu_engine.models.spec import (
    DenseSpec,
    LayerSpec,
    MlpSpec,
    NormSpec,
    StackSpec,
    TokenEmbedSpec,
    multi_head,
)

_LAYER = {
    "attention_norm": "attn_norm",
    **dict.fromkeys(("attention.query", "attention.key", "attention.value"), "attn.Wqkv"),
    "attention.output": "attn.Wo",
    "mlp_norm": "mlp_norm",
    **dict.fromkeys(("mlp.gate", "mlp.up"), "mlp.Wi"),
    "mlp.down": "mlp.Wo",
}


def describe(config: Any, context: int) -> StackSpec:
    check_layer_types(config)
    attention = multi_head(config.hidden_size, config.num_attention_heads, config.attention_bias)
    if getattr(config, "head_dim", None) not in (None, attention.head_dim):
        raise unsupported("head_dim", config.head_dim)
    activation = activation_named(config.hidden_activation)
    mlp = MlpSpec(config.intermediate_size, activation, gated=True, bias=config.mlp_bias)
    mixers = {
        kind: replace(
            attention,
            rope=rope_for(config, attention.head_dim, context, kind, partial_rotary=False),
            window=config.sliding_window + 1 if kind == "sliding_attention" else None,
        )
        for kind in set(config.layer_types)
    }
    return StackSpec(
        context=context,
        width=config.hidden_size,
        embed=TokenEmbedSpec(config.vocab_size, has_norm=True),
        layers=[
            LayerSpec(mixers[config.layer_types[index]], mlp, input_is_normed=index == 0)
            for index in range(config.num_hidden_layers)
        ],
        norm=NormSpec(config.norm_eps, centered=True, bias=config.norm_bias),
    )


def _transform(config: Any) -> DenseSpec:
    activation, bias = activation_named(config.classifier_activation), config.classifier_bias
    return DenseSpec("head.dense", config.hidden_size, activation, "head.norm", bias)


def _labels(config: Any) -> list[DenseSpec]:
    return [_transform(config), *bert.labels(config)]


def _masked(config: Any) -> list[DenseSpec]:
    vocabulary = replace(bert.vocabulary(config, "decoder"), bias=config.decoder_bias)
    return [_transform(config), vocabulary]


MODERNBERT = Family(
    describe,
    {
        "embed.table": "model.embeddings.tok_embeddings",
        "embed.norm": "model.embeddings.norm",
        "body.norm": "model.final_norm",
        **in_layers("model.layers", _LAYER),
    },
    pipeline="encode_text",
    unused=(r"(head\.(dense|norm)|decoder)\.(weight|bias)",),
    architectures=bert.ARCHITECTURES,
    heads={bert.SEQUENCE: _labels, bert.TOKEN: _labels, bert.MASKED: _masked},
    head_input=lambda config: cast(HeadInput, config.classifier_pooling),  # Its class checks it.
)

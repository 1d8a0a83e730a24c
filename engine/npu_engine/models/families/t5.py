"""T5 and Flan-T5, and T5's encoder alone."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from npu_engine.models.distance_buckets import bucketed_bias
from npu_engine.models.family import (
    Family,
    activation_named,
    in_encoder,
    in_layers,
    require,
    stored_as,
)
from npu_engine.models.spec import (
    AttentionSpec,
    DecoderSpec,
    HeadSpec,
    LayerSpec,
    MlpSpec,
    NormSpec,
    StackSpec,
    TokenEmbedSpec,
)
from npu_engine.weights.checkpoint import Checkpoint

_CONTEXT = 2048  # Its positions are relative, so it has no limit of its own.
_PARTS = {"query": "q", "key": "k", "value": "v", "output": "o"}


def _names(side: str, mlp: str) -> dict[str, str]:
    layer = {
        **{f"attention.{ours}": f"layer.0.SelfAttention.{t}" for ours, t in _PARTS.items()},
        **{f"cross.{ours}": f"layer.1.EncDecAttention.{t}" for ours, t in _PARTS.items()},
        "attention_norm": "layer.0.layer_norm",
        "cross_norm": "layer.1.layer_norm",
        "mlp_norm": f"{mlp}.layer_norm",
        "mlp.gate": f"{mlp}.DenseReluDense.wi_0",
        "mlp.up": f"{mlp}.DenseReluDense.wi",
        "mlp.down": f"{mlp}.DenseReluDense.wo",
    }
    return {
        "embed.table": "shared",
        "body.distance_bias": f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias",
        "body.norm": f"{side}.final_layer_norm",
        **in_layers(f"{side}.block", layer),
    }


def describe_encoder(config: Any, context: int) -> StackSpec:
    require(config, is_decoder=False)
    heads = config.num_heads
    layer = LayerSpec(
        AttentionSpec(heads=heads, kv_heads=heads, head_dim=config.d_kv, scale=1.0),
        MlpSpec(config.d_ff, activation_named(config.dense_act_fn), gated=config.is_gated_act),
    )
    return StackSpec(
        context=context,
        width=config.d_model,
        embed=TokenEmbedSpec(config.vocab_size),
        layers=[layer] * config.num_layers,
        norm=NormSpec(config.layer_norm_epsilon),
        max_relative_distance=config.relative_attention_max_distance,
    )


def describe(config: Any, context: int) -> DecoderSpec:
    encoder = describe_encoder(config, context)
    layers = [replace(encoder.layers[0], cross=encoder.layers[0].mixer)] * config.num_decoder_layers
    own: dict[str, Any] = {"layers": layers, "causal": True}
    return DecoderSpec(**vars(encoder) | own, head=HeadSpec(config.vocab_size), encoder=encoder)


def _up(checkpoint: Checkpoint, source: str, kind: str, spec: StackSpec) -> Tensor:
    mlp = spec.layers[0].feed_forward
    is_gated = isinstance(mlp, MlpSpec) and mlp.gated
    return checkpoint.tensor(f"{source}_1.{kind}" if is_gated else f"{source}.{kind}")


def _last_norm(checkpoint: Checkpoint, source: str, kind: str, spec: StackSpec) -> Tensor:
    """The first T5 scales what its head is given."""
    scale = spec.width**-0.5 if checkpoint.config().scale_decoder_outputs else 1.0
    return checkpoint.tensor(f"{source}.{kind}").float() * scale


_ENCODER_READERS = {
    "embed.table": stored_as("encoder.embed_tokens"),
    "body.distance_bias": bucketed_bias(bidirectional=True),
    "body.layers.{}.mlp.up": _up,
}
T5_ENCODER = Family(
    describe_encoder,
    _names("encoder", "layer.1"),
    _ENCODER_READERS,
    unused=(r"decoder\..+",),
    tied=("encoder.embed_tokens",),
    context=lambda _: _CONTEXT,
    pipeline="encode_text",
    architectures=("EncoderModel",),
)
T5 = Family(
    describe,
    {"head.logits": "lm_head", **_names("decoder", "layer.2"), **in_encoder(T5_ENCODER.modules)},
    {
        **_ENCODER_READERS,
        **in_encoder(_ENCODER_READERS),
        "body.distance_bias": bucketed_bias(bidirectional=False),
        "body.norm": _last_norm,
        "head.logits": stored_as("shared", "encoder.embed_tokens"),
    },
    unused=(r"EncDecAttention\.relative_attention_bias\.weight",),  # The first T5 saved one.
    tied=("encoder.embed_tokens", "decoder.embed_tokens"),
    context=lambda _: _CONTEXT,
    pipeline="seq2seq",
    architectures=("ForConditionalGeneration", "WithLMHeadModel"),
)

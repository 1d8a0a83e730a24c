"""Wav2Vec2 with a CTC head, in its base form and its large, norms-first one."""

from typing import Any

from torch import Tensor

from npu_engine.models.families import bert
from npu_engine.models.family import Family, in_layers, require
from npu_engine.models.spec import DenseSpec, StackSpec, WaveformEmbedSpec
from npu_engine.weights.checkpoint import Checkpoint

_FRAMES = 800  # 16 s, about the longest that it was pre-trained on.

_MODULES = {
    "front.convolutions.{}": "wav2vec2.feature_extractor.conv_layers.{}.conv",
    "front.norms.{}": "wav2vec2.feature_extractor.conv_layers.{}.layer_norm",
    "embed.frame_norm": "wav2vec2.feature_projection.layer_norm",
    "embed.widen": "wav2vec2.feature_projection.projection",
    "embed.neighbours": "wav2vec2.encoder.pos_conv_embed.conv",
    **dict.fromkeys(("embed.norm", "body.norm"), "wav2vec2.encoder.layer_norm"),
    **in_layers(
        "wav2vec2.encoder.layers",
        {
            **{f"attention.{p}": f"attention.{p[0]}_proj" for p in ("query", "key", "value")},
            "attention.output": "attention.out_proj",
            "attention_norm": "layer_norm",
            "mlp.up": "feed_forward.intermediate_dense",
            "mlp.down": "feed_forward.output_dense",
            "mlp_norm": "final_layer_norm",
        },
    ),
}


def describe(config: Any, _: int) -> StackSpec:
    require(config, feat_extract_activation="gelu", add_adapter=False, adapter_attn_dim=False)
    if config.feat_extract_norm != "layer":
        require(config, feat_extract_norm="group")
    norms_first = config.do_stable_layer_norm
    embed = WaveformEmbedSpec(
        channels=config.conv_dim,
        kernels=config.conv_kernel,
        strides=config.conv_stride,
        bias=config.conv_bias,
        norm_each_frame=config.feat_extract_norm == "layer",
        position_kernel=config.num_conv_pos_embeddings,
        position_groups=config.num_conv_pos_embedding_groups,
        has_norm=not norms_first,
    )
    return bert.like_bert(config, _FRAMES, embed, norms_first=norms_first)


def _weight_normed(checkpoint: Checkpoint, source: str, kind: str, _: StackSpec) -> Tensor:
    if kind == "bias":
        return checkpoint.tensor(f"{source}.bias")
    is_old = checkpoint.has(f"{source}.weight_g")
    new = [f"parametrizations.weight.original{n}" for n in (0, 1)]
    names = ["weight_g", "weight_v"] if is_old else new
    length, direction = (checkpoint.tensor(f"{source}.{name}").float() for name in names)
    return direction * length / direction.square().sum((0, 1), keepdim=True).sqrt()


WAV2VEC2 = Family(
    describe,
    _MODULES,
    {"embed.neighbours": _weight_normed},
    unused=("masked_spec_embed", r"(quantizer|project_q|project_hid)\..+"),  # For training.
    context=lambda _: _FRAMES,
    pipeline="ctc",
    architectures=("ForCTC",),
    heads={"ForCTC": lambda config: [DenseSpec("lm_head", config.vocab_size)]},
)

"""Image and audio encoders, which need no code of their own: they are exported whole."""

from npu_engine.models.family import Family
from npu_engine.models.spec import LayerSpec, ModelSpec, NormSpec

# They have no stack of ours to describe, and take one input at a time.
_NO_STACK = ModelSpec(
    **dict.fromkeys(("context", "vocab_size", "width", "heads", "kv_heads"), 1),  # type: ignore[arg-type]
    head_dim=1,
    mlp_width=1,
    layers=[LayerSpec(1, None)],
    activation="identity",
    norm=NormSpec(0),
    causal=False,
)

EXPORTED = Family(
    lambda *_: _NO_STACK,
    {},
    unused=(r"pooler\.dense\.(weight|bias)", "mask_token"),  # Left from pre-training.
    context=lambda _: 1,
    architectures=("ForImageClassification", "ForAudioClassification", "CLIPModel"),
)

"""Image and audio encoders, which need no code of their own: they are exported whole."""

from dataclasses import replace

from npu_engine.models.family import Family

EXPORTED = Family(
    None,
    {},
    pipeline="encode_media",
    unused=(r"pooler\.dense\.(weight|bias)", "mask_token"),  # Left from pre-training.
    context=lambda _: 1,
    architectures=("ForImageClassification", "ForAudioClassification", "CLIPModel"),
)
DEPTH = replace(EXPORTED, pipeline="depth", architectures=("ForDepthEstimation",))

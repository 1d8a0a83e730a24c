"""Decoders that give a vector for each token: those saved with no head, and ColPali."""

import re
from dataclasses import replace
from typing import Any

from npu_engine.models.families import gemma_vision
from npu_engine.models.family import Family

_HEADS = (r"lm_head\.weight", "final_logits_bias")


def headless(family: Family, **changes: Any) -> Family:
    """A decoder of text alone runs as an encoder. The others need their tower or their encoder."""
    changes.setdefault("architectures", ("Model",))
    return replace(
        family,
        pipeline="encode_text" if family.pipeline == "generate" else "states",
        is_headless=True,
        other_names={},
        unused=(*family.unused, *_HEADS),
        modules={**family.modules, "head.projection": "embedding_proj_layer"},
        by_text_model={
            name: headless(each, **changes) for name, each in family.by_text_model.items()
        },
        **changes,
    )


def _vlm_config(config: Any) -> Any:
    config.vlm_config.embedding_dim = config.embedding_dim
    return config.vlm_config


COLPALI = headless(
    gemma_vision.PALIGEMMA,
    architectures=("ForRetrieval",),
    inner_config=_vlm_config,
    rename=lambda name: re.sub(r"^vlm\.", "", name),
)

"""gpt-oss: attention sinks, alternating windows, and experts that may be stored in MXFP4."""

from functools import partial
from typing import Any

from torch import Tensor

from npu_engine.models.families import llama
from npu_engine.models.family import Family, in_layers
from npu_engine.models.spec import DecoderSpec, ExpertsSpec, StackSpec
from npu_engine.weights.checkpoint import Checkpoint

_MODULES = llama.MODULES | in_layers(
    "model.layers",
    {
        "attention": "self_attn",
        "mlp.router": "mlp.router",
        "mlp.gates": "mlp.experts.gate_up_proj",
        "mlp.ups": "mlp.experts.gate_up_proj",
        "mlp.downs": "mlp.experts.down_proj",
    },
)


def describe(config: Any, context: int) -> DecoderSpec:
    experts = ExpertsSpec(
        num_experts=config.num_local_experts,
        top_k=config.num_experts_per_tok,
        expert=llama.mlp(config, bias=True),
        normalize=True,
        limit=float(config.swiglu_limit),
        alpha=config.swiglu_alpha,
    )
    biases = llama.attention_biases(config)
    return llama.like_llama(
        config, context, sliding=True, sinks=True, feed_forward=experts, **biases
    )


def _experts(
    columns: slice, checkpoint: Checkpoint, source: str, kind: str, _: StackSpec
) -> Tensor:
    if kind == "bias":
        return checkpoint.tensor(f"{source}_bias")[:, columns]
    return checkpoint.tensor(source).mT[:, columns]


_COLUMNS = {"gates": slice(0, None, 2), "ups": slice(1, None, 2), "downs": slice(None)}
_READERS = {f"body.layers.{{}}.mlp.{name}": partial(_experts, c) for name, c in _COLUMNS.items()}
GPT_OSS = Family(describe, _MODULES, _READERS)

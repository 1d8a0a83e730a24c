"""A decoder's programs. Each is linked from the same three traced modules: embed, body and head."""

from collections.abc import Mapping, Sequence

import torch

from npu_engine.compiler.link import link
from npu_engine.compiler.trace import Input, TracedModule
from npu_engine.config import ModelConfig
from npu_engine.device.program import Program
from npu_engine.models.attention import CROSS_TABLE, GLOBAL_TABLE
from npu_engine.models.decoder import Decoder
from npu_engine.npu.buckets import HEAD_ROWS, prefill_shape
from npu_engine.pipelines.tracing import FLOAT, INT, ROWS, trace_body, vectors
from npu_engine.text.masks import mask_words

TOKENS = {"tokens": INT}


def trace_sampling_head(decoder: Decoder) -> TracedModule:
    spec = decoder.spec
    mask = Input((*ROWS, mask_words(spec.head.outputs)), torch.int32)
    inputs = {
        "hidden": vectors(spec.width),
        **_row_inputs(decoder),
        **dict.fromkeys(("scored", "top_k", "forced", "adjusted"), INT),
        **dict.fromkeys(("temperature", "top_p", "min_p", "repetition_penalty"), FLOAT),
        "seed": Input(ROWS, torch.int64),
        "seen": mask,
        "bias": vectors(spec.head.outputs),
        "allowed": mask,
    }
    outputs = ["logits", "chosen", "is_finite", "logprob", "top_ids", "top"]
    return TracedModule(decoder, "head", inputs, outputs)


def has_image_prefill(decoder: Decoder, config: ModelConfig) -> bool:
    """An NPU has a second prefill program, for tokens that attend to one another both ways."""
    return decoder.spec.has_bidirectional_ranges and not config.on_host


def compile_decoder(
    decoder: Decoder,
    config: ModelConfig,
    table_widths: Mapping[str, int],
    inputs: Mapping[str, Input],
    head: TracedModule,
    buckets: Sequence[int],
) -> list[Program]:
    """`inputs` are what stands at each position, such as TOKENS. `buckets` are for decoding."""
    embed = TracedModule(decoder, "embed", {**inputs, **_row_inputs(decoder)}, ["embeddings"])
    spec, body_inputs = decoder.spec, _row_inputs(decoder)
    body_inputs |= {
        n: Input((*ROWS, *each), torch.int32) for n, each in decoder.body_inputs.items()
    }
    body_inputs |= {"encoder_end": INT} if spec.encoder else {}
    body_inputs |= {"kv_end": INT} if spec.has_bidirectional_ranges else {}
    body_inputs |= {"cache_padding": INT} if has_image_prefill(decoder, config) else {}
    body_inputs |= {"rope_angles": vectors(2 * len(spec.rope_axes))} if spec.rope_axes else {}
    body_inputs |= {"embeddings": vectors(spec.embedding_width or spec.width)}
    body = trace_body(decoder, "body", table_widths, body_inputs)
    # The host puts an image's embeddings, or a request's own, between the two.
    is_split = decoder.tower or config.enable_prompt_embeds
    prefill = {"embed": [embed], "prefill": [body]} if is_split else {"prefill": [embed, body]}
    prefill |= {"prefill_image": [body]} if has_image_prefill(decoder, config) else {}
    return [
        *(link(name, modules, prefill_shape(config)) for name, modules in prefill.items()),
        link("head", [head], {"batch": HEAD_ROWS, "tokens": 1}),
        *(
            link(f"decode_{rows}", [embed, body, head], {"batch": rows, "tokens": 1})
            for rows in buckets
        ),
    ]


def compile_cross_encoder(decoder: Decoder, inputs: Mapping[str, Input]) -> Program:
    """From one input to every layer's cross-attention KV, in a slot."""
    assert decoder.encoder is not None
    spec, slot = decoder.encoder.spec, Input(("batch", 1), torch.int32)
    written = {"hidden": vectors(spec.width), "positions": INT, CROSS_TABLE: slot}
    modules = [
        TracedModule(decoder, "encoder.embed", {"positions": INT, **inputs}, ["embeddings"]),
        trace_body(decoder, "encoder.body", {GLOBAL_TABLE: 1}),
        TracedModule(decoder, "cross_kv", written, []),
    ]
    return link("encode", modules, {"batch": 1, "tokens": spec.context}, pausable=True)


def _row_inputs(decoder: Decoder) -> dict[str, Input]:
    return {"positions": INT, **({"adapters": INT} if decoder.takes_adapters else {})}

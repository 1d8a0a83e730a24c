"""Any hand-written decoder as a classifier or a reranker: a small head on its last token."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from npu_engine.errors import LoadError
from npu_engine.models.families.bert import SEQUENCE
from npu_engine.models.family import Family
from npu_engine.models.spec import DecoderSpec, DenseSpec, StackSpec
from npu_engine.weights.checkpoint import Checkpoint

_TOKEN_SCORE = "token_score"  # No checkpoint has it: it is made from the vocabulary's head.


def with_labels(decoder: Family) -> Family:
    """As transformers' `*ForSequenceClassification`."""
    return replace(
        decoder,
        pipeline="encode_text",
        architectures=(SEQUENCE,),
        heads={SEQUENCE: lambda config: [DenseSpec("score", config.num_labels, bias=False)]},
        head_input=lambda _: "last_unpadded",
    )


def token_score(
    decoder: Family, spec: StackSpec, tokens: Sequence[int]
) -> tuple[Family, DenseSpec]:
    """A head for the first token's logit, less the second's if any; and a family that reads it."""
    if decoder.pipeline != "generate" or not isinstance(spec, DecoderSpec):
        raise LoadError("A LogitScore module needs a decoder that writes text.")
    head = spec.head
    if head.softcap:
        raise LoadError("A LogitScore module is not supported with final_logit_softcapping.")
    if not all(0 <= token < head.outputs for token in tokens):
        raise LoadError(f"The LogitScore module's tokens {tokens} are not all in the vocabulary.")

    def read(checkpoint: Checkpoint, _: str, kind: str, __: StackSpec) -> Tensor:
        module = "embed.table" if head.tied and kind == "weight" else "head.logits"
        rows = checkpoint.tensor(f"{decoder.modules[module]}.{kind}")[list(tokens)].float()
        return rows[:1] - rows[1:].sum(0)

    family = replace(decoder, readers={**decoder.readers, _TOKEN_SCORE: read})
    return family, DenseSpec(_TOKEN_SCORE, 1, bias=head.bias)

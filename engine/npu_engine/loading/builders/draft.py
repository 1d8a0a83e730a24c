"""What a model must be to draft for another, and how it is set up for that."""

from npu_engine.errors import LoadError
from npu_engine.loading.build import Build, DeviceState
from npu_engine.loading.builders.common import Programs, decode_runner
from npu_engine.loading.source import ModelSource
from npu_engine.models.attention import STATE_TABLE
from npu_engine.pipelines.decoding.draft_model import MAX_SHADOWS, DraftModel

_LONGEST_CONTEXT = 16_384  # Its pool holds this many tokens, which all sequences share.
_SHARED_TOKENS = 0.9  # Models of one family differ in a few special tokens at most.


def draft_source(target: Build, source: ModelSource) -> ModelSource:
    if source.pipeline not in ("generate", "generate_traced") or not source.config.on_host:
        raise _unfit(target, "it is not a text model for the host")
    if source.artifact:
        return source
    # Its rounding costs only some drafts, and its time is in reading weights.
    context = min(target.context, _LONGEST_CONTEXT)
    return source.changed(quantization="int8", max_model_len=context, max_num_seqs=MAX_SHADOWS)


def check_draft(target: Build, draft: Build) -> Build:
    if draft.kv and STATE_TABLE in draft.kv.table_widths:
        raise _unfit(target, "it has recurrent layers, whose state cannot go back")
    return draft


def check_tokenizers(target: Build, draft: Build) -> None:
    own, other = (set(each.source.tokenizer.vocabulary().items()) for each in (target, draft))
    if len(own & other) < _SHARED_TOKENS * len(own | other):
        raise _unfit(target, "it has another tokenizer")


def create_draft_model(
    target: Build, draft: Build, state: DeviceState, programs: Programs
) -> DraftModel:
    runner, groups = decode_runner(draft, state, programs)
    vocabulary = min(each.id_limits["tokens"] for each in (target, draft))
    return DraftModel(runner, groups, draft.config, state.context, vocabulary)


def _unfit(target: Build, reason: str) -> LoadError:
    config = target.config
    return LoadError(
        f"{config.speculative_model} cannot draft for {config.served_name}, since {reason}; "
        "give --speculative-model a small model of the same family."
    )

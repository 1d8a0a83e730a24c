"""Any other decoder that transformers has. Its module is the description: see `models.traced`."""

from typing import Any

from npu_engine.device.ops.formula import LARGEST_INTEGER
from npu_engine.models.family import Family

_UNSTATED_CONTEXT = 1 << 17  # As for a model that has only recurrences.
INDEXER_BUDGETS = ("indexer_budget", "index_topk")
# Up to these lengths, attention by chunks or over an indexer's picks is plain causal attention.
_DENSE_UP_TO = ("attention_chunk_size", *INDEXER_BUDGETS)


def _context(config: Any) -> int:
    text = config.get_text_config(decoder=True)
    stated = getattr(text, "max_position_embeddings", None) or _UNSTATED_CONTEXT
    caps = filter(None, (getattr(text, name, None) for name in _DENSE_UP_TO))
    return int(min(stated, LARGEST_INTEGER, *caps))


TRACED = Family(
    None,
    {},
    pipeline="generate_traced",
    context=_context,
    architectures=("ForCausalLM", "LMHeadModel", "ForConditionalGeneration"),
)

"""Refuses a checkpoint that holds a tensor which no parameter is made from.

Such a tensor is usually a scale, a bias or a layer, and without it the answers would be wrong.
"""

import re
from collections.abc import Collection, Iterable

import torch
from torch import Tensor

from npu_engine.errors import LoadError
from npu_engine.weights.checkpoint import Checkpoint
from npu_engine.weights.schemes.scheme import ACTIVATION_SCALES

# How the names end of tensors that take no part in any family's answers.
_UNUSED = (
    # Buffers that older releases saved. transformers too computes them, or only trains with them.
    r"rotary\w*\.(inv_freq|cos_cached|sin_cached)",
    "position_ids|num_batches_tracked",
    r"v_head\.summary\.(weight|bias)",  # The value head of reinforcement learning.
    ACTIVATION_SCALES,
)
# A network that ends in hidden states may come from a model with any of these on top.
TASK_HEADS = r"(lm_head|score|classifier|qa_outputs)\.(weight|bias)"


class Headers(Checkpoint):
    """The same checkpoint, whose tensors have only a shape, and which notes those asked for."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        vars(self).update(vars(checkpoint))
        self.tensor_files, self._checkpoint = checkpoint.tensor_files, checkpoint
        self.asked: list[str] = []

    def load(self, stored: str) -> Tensor:
        self.asked.append(stored)
        return self._checkpoint.header(stored)


def check_tensors(
    checkpoint: Checkpoint, read: Collection[str], tied: Iterable[str], unused: Iterable[str]
) -> None:
    """Accounts for each stored tensor that is not among those `read`.

    It must be one of the `tied` names for the embedding table, and equal to the others that are
    stored, or else end in one of the `unused` patterns.
    """
    copies = list(dict.fromkeys(filter(None, map(checkpoint.stored_name, tied))))
    for other in copies[1:]:
        table = checkpoint.tensor(copies[0])
        if not torch.equal(table, checkpoint.tensor(other).to(table.dtype)):
            raise LoadError(
                f"In {checkpoint.name}, {other} differs from {copies[0]}, though config.json ties "
                "them; if they are meant to differ, set tie_word_embeddings to false there."
            )
    is_unused = re.compile(rf"(^|\.)({'|'.join((*_UNUSED, *unused))})$").search
    # A numbered folder that nothing was read from is not one of the model's modules.
    files = {checkpoint.tensor_files[name] for name in read}
    unread = sorted(
        name
        for name in checkpoint.tensor_files.keys() - {*read, *copies}
        if not is_unused(name)
        and ("/" not in name or checkpoint.tensor_files[name] in files)
        and not _is_blank_bias(checkpoint, name)
    )
    if unread:
        more = f" and {len(unread) - 1} more" if unread[1:] else ""
        raise LoadError(
            f"{checkpoint.name} holds the tensor {unread[0]!r:.200}{more}, which the model in "
            "config.json has no place for; check that the two belong together, or remove what is "
            "not needed."
        )


def _is_blank_bias(checkpoint: Checkpoint, name: str) -> bool:
    """AutoGPTQ gives every layer that it quantizes a bias, of zeros if it had none."""
    module, _, kind = name.rpartition(".")
    is_beside = kind == "bias" and checkpoint.quantized_as(f"{module}.weight") == "GPTQ"
    return is_beside and not checkpoint.load(name).any()

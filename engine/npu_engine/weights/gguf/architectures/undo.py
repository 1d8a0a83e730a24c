"""Reverses changes that the converter makes to the tensors of several architectures."""

import torch
from torch import Tensor

from npu_engine.weights.gguf.names import Config


def less_one(_: Config, norm: Tensor) -> Tensor:
    """For a norm that multiplies by one plus its weight."""
    return norm.float() - 1


def joined(_: Config, *matrices: Tensor) -> Tensor:
    return torch.cat(matrices, dim=-2)


def transposed(_: Config, tensor: Tensor) -> Tensor:
    return tensor.mT if tensor.ndim > 1 else tensor


def as_matrix(_: Config, tensor: Tensor) -> Tensor:
    """A matrix of one row may be stored as a vector."""
    return tensor.reshape(-1, tensor.shape[-1])


def as_vector(_: Config, tensor: Tensor) -> Tensor:
    return tensor.reshape(-1)


def as_depthwise(_: Config, tensor: Tensor) -> Tensor:
    """A convolution's [channels, taps] were [channels, 1, taps]."""
    return tensor[:, None] if tensor.ndim == 2 else tensor


def log_of_decay(_: Config, decay: Tensor) -> Tensor:
    """A recurrence's `A_log` is stored as -exp(A_log)."""
    return decay.float().reshape(-1).neg().log()

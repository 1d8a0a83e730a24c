"""npuserve's engine: language models on an emulated NPU, with no HTTP. Start with `Engine`."""

from npu_engine.config import ModelConfig
from npu_engine.engine import Engine
from npu_engine.errors import (
    ContextLengthError,
    EngineError,
    GenerationError,
    InvalidRequestError,
    LoadError,
    OverloadedError,
    UnknownModelError,
)
from npu_engine.tasks.generation.model import TextModel
from npu_engine.tasks.generation.params import SamplingParams
from npu_engine.tasks.generation.request import Request
from npu_engine.tasks.generation.results import Completion, TokenLogprob
from npu_engine.tasks.generation.task import ModelStats

__all__ = [
    "Completion",
    "ContextLengthError",
    "Engine",
    "EngineError",
    "GenerationError",
    "InvalidRequestError",
    "LoadError",
    "ModelConfig",
    "ModelStats",
    "OverloadedError",
    "Request",
    "SamplingParams",
    "TextModel",
    "TokenLogprob",
    "UnknownModelError",
]

"""npuserve's engine: models on an emulated NPU, with no HTTP. Start with `Engine`."""

from npu_engine.config import ModelConfig
from npu_engine.device.runtime import ProgramStats
from npu_engine.engine import Engine
from npu_engine.errors import (
    ContextLengthError,
    EngineError,
    EngineStoppedError,
    GenerationError,
    InvalidRequestError,
    LoadError,
    OverloadedError,
    UnknownModelError,
)
from npu_engine.tasks.chat.conversation import Conversation
from npu_engine.tasks.chat.tools import Tool, ToolUse
from npu_engine.tasks.constraints.structured import StructuredOutputs
from npu_engine.tasks.forecasting.model import ForecastModel, Prediction
from npu_engine.tasks.forecasting.series import Series
from npu_engine.tasks.generation.model import TextModel
from npu_engine.tasks.generation.params import SamplingParams
from npu_engine.tasks.generation.request import Request
from npu_engine.tasks.generation.results import Completion, Piece, TokenLogprob, ToolCall
from npu_engine.tasks.job import BatchRow, Job, KvBlocks, ModelStats
from npu_engine.tasks.planning.planner import Plan
from npu_engine.tasks.planning.simulation import Estimate, Forecast, Traffic
from npu_engine.tasks.pooling.labels import Classification, MaskFill, TokenLabel
from npu_engine.tasks.pooling.model import EncoderJob, EncoderModel, TokenStates
from npu_engine.tasks.served import ServedModel
from npu_engine.tasks.speech.results import Segment, Transcript, TranscriptionParams, Word
from npu_engine.tasks.speech.transcription import Transcription
from npu_engine.tasks.vision.encoder import MediaEncoder
from npu_engine.tasks.vision.images import read_image
from npu_engine.workflow import compile_model, plan, simulate

__all__ = [
    "BatchRow",
    "Classification",
    "Completion",
    "ContextLengthError",
    "Conversation",
    "EncoderJob",
    "EncoderModel",
    "Engine",
    "EngineError",
    "EngineStoppedError",
    "Estimate",
    "Forecast",
    "ForecastModel",
    "GenerationError",
    "InvalidRequestError",
    "Job",
    "KvBlocks",
    "LoadError",
    "MaskFill",
    "MediaEncoder",
    "ModelConfig",
    "ModelStats",
    "OverloadedError",
    "Piece",
    "Plan",
    "Prediction",
    "ProgramStats",
    "Request",
    "SamplingParams",
    "Segment",
    "Series",
    "ServedModel",
    "StructuredOutputs",
    "TextModel",
    "TokenLabel",
    "TokenLogprob",
    "TokenStates",
    "Tool",
    "ToolCall",
    "ToolUse",
    "Traffic",
    "Transcript",
    "Transcription",
    "TranscriptionParams",
    "UnknownModelError",
    "Word",
    "compile_model",
    "plan",
    "read_image",
    "simulate",
]

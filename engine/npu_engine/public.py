"""The public API, which `npu_engine` itself offers."""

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
from npu_engine.loading.directory import ModelStatus
from npu_engine.loading.planner import Plan
from npu_engine.loading.residency import Lease
from npu_engine.loading.workflow import compile_model, plan, pull, simulate
from npu_engine.media.images import read_image
from npu_engine.media.turns import TurnDetection
from npu_engine.npu.simulation import Estimate, Forecast
from npu_engine.npu.traffic import Traffic
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.draw.model import DiffusionModel, DrawingParams
from npu_engine.pipelines.encode.depth import DepthEstimator
from npu_engine.pipelines.encode.detection import Detection, Detector
from npu_engine.pipelines.encode.inputs import Truncation
from npu_engine.pipelines.encode.labels import Classification, MaskFill, TokenLabel
from npu_engine.pipelines.encode.media import MediaEncoder
from npu_engine.pipelines.encode.model import EncoderJob, EncoderModel, TokenStates
from npu_engine.pipelines.encode.states import (
    ImageStatesModel,
    PageRetriever,
    Seq2SeqStatesModel,
    StatesJob,
)
from npu_engine.pipelines.forecast.model import ForecastModel, Prediction
from npu_engine.pipelines.forecast.series import Series
from npu_engine.pipelines.generate.model import TextModel
from npu_engine.pipelines.generate.prompt_embeds import PromptEmbeds
from npu_engine.pipelines.generate.request import Request
from npu_engine.pipelines.results import Completion, TokenLogprob, ToolCall
from npu_engine.pipelines.served import Ability, ServedModel
from npu_engine.pipelines.transcribe.live import Excerpt, LiveTranscription, TurnEvent
from npu_engine.pipelines.transcribe.results import Segment, Transcript, TranscriptionParams, Word
from npu_engine.pipelines.transcribe.transcription import Transcription
from npu_engine.progress import Progress, reporting
from npu_engine.runtime.job import Job
from npu_engine.runtime.stats import BatchRow, KvBlocks, ModelStats
from npu_engine.text.chat.conversation import Conversation
from npu_engine.text.chat.pieces import Piece
from npu_engine.text.chat.tools import Tool, ToolUse
from npu_engine.text.grammars.structured import StructuredOutputs
from npu_engine.weights.store import StoredModel, remove_model, stored_models

__all__ = [
    "Ability",
    "BatchRow",
    "Classification",
    "Completion",
    "ContextLengthError",
    "Conversation",
    "DepthEstimator",
    "Detection",
    "Detector",
    "DiffusionModel",
    "DrawingParams",
    "EncoderJob",
    "EncoderModel",
    "Engine",
    "EngineError",
    "EngineStoppedError",
    "Estimate",
    "Excerpt",
    "Forecast",
    "ForecastModel",
    "GenerationError",
    "ImageStatesModel",
    "InvalidRequestError",
    "Job",
    "KvBlocks",
    "Lease",
    "LiveTranscription",
    "LoadError",
    "MaskFill",
    "MediaEncoder",
    "ModelConfig",
    "ModelStats",
    "ModelStatus",
    "OverloadedError",
    "PageRetriever",
    "Piece",
    "Plan",
    "Prediction",
    "ProgramStats",
    "Progress",
    "PromptEmbeds",
    "Request",
    "SamplingParams",
    "Segment",
    "Seq2SeqStatesModel",
    "Series",
    "ServedModel",
    "StatesJob",
    "StoredModel",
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
    "Truncation",
    "TurnDetection",
    "TurnEvent",
    "UnknownModelError",
    "Word",
    "compile_model",
    "plan",
    "pull",
    "read_image",
    "remove_model",
    "reporting",
    "simulate",
    "stored_models",
]

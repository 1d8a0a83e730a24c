"""A session's one need of an engine: a pass of a speech model over some sound."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npu_engine import Transcript, TranscriptionParams
from npu_server.api.bridge import Bridge, QueueOptions


@dataclass(frozen=True)
class Pass:
    model: str | None
    params: TranscriptionParams
    samples: np.ndarray | None = None  # With none, it loads the model and checks the settings.
    is_partial: bool = False


class Heard(NamedTuple):
    model: str
    transcript: Transcript


PassRunner = Callable[[Pass], Awaitable[Heard]]


async def run_pass(bridge: Bridge, asked: Pass) -> Heard:
    """The model is leased only meanwhile, so a silent session keeps none in memory."""
    queueing = QueueOptions(time.monotonic(), 0, bridge.limits.request_timeout)
    async with bridge.leasing(asked.model, "transcribe", queueing) as model:
        samples = np.zeros(0, np.float32) if asked.samples is None else asked.samples
        job = bridge.engine.transcription(samples, asked.params, model=model)
        if asked.samples is not None:
            job.gives_way = asked.is_partial
            with bridge.running([job], queueing) as parts:
                async for _ in parts:
                    pass
            if not asked.is_partial:
                seconds = time.monotonic() - queueing.arrival
                bridge.metrics.record_audio(job.model, seconds, job.result().duration)
        return Heard(model, job.result())

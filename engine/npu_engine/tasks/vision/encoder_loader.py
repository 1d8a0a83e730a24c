"""Brings onto the device a model that is exported whole. Its class says what it does."""

import logging
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from npu_engine.compiler.trace import Input
from npu_engine.device.npus import PROGRAM_BYTES
from npu_engine.device.program import Program
from npu_engine.models.families.bert import SEQUENCE
from npu_engine.models.stack import Network
from npu_engine.models.towers.tower import Pass, Tower
from npu_engine.tasks.model_loader import Loader, Memory, Started
from npu_engine.tasks.origin import Origin
from npu_engine.tasks.planning.npu_memory import weight_memory
from npu_engine.tasks.pooling.inputs import Inputs
from npu_engine.tasks.pooling.labels import LabelSet
from npu_engine.tasks.pooling.task import BatchTask
from npu_engine.tasks.vision.encoder import MediaEncoder, Medium, SampleRunner, preprocess
from npu_engine.tasks.vision.towers import compile_pass, kv_dtype, load_processor

logger = logging.getLogger(__name__)

_WORKING_BYTES = 32 << 20  # A guess, until the programs are compiled.


def _calling(method: str, output: str) -> Pass:
    def run(model: Any, values: Tensor) -> Tensor:
        result: Tensor = getattr(model, method)(values, return_dict=True)[output]
        return result.clone()[None]

    return run


_CLASSIFYING = {"media": _calling("forward", "logits")}
_EMBEDDING = {
    "media": _calling("get_image_features", "pooler_output"),
    "text": _calling("get_text_features", "pooler_output"),
}


class MediaEncoderLoader(Loader):
    def __init__(self, origin: Origin) -> None:
        architecture, network = origin.checkpoint.architecture, Network(origin.describe())
        self._medium: Medium = "audio" if "ForAudio" in architecture else "image"
        self._passes = _CLASSIFYING if architecture.endswith("Classification") else _EMBEDDING
        network.tower = Tower(
            origin.blueprint(), self._passes, kv_dtype(origin.config.float_format)
        )
        super().__init__(origin, network)
        takes_text = "text" in self._passes
        self._length = origin.model_config.text_config.max_position_embeddings if takes_text else 1

    def host_memory(self, pool: int) -> Memory:
        return {"weights": self.compiled.weight_bytes, "programs": _WORKING_BYTES}

    def npu_memory(self, pool: int) -> Memory:
        programs = len(self._passes) * PROGRAM_BYTES
        return weight_memory(self.network, self.config) | {"programs": programs}

    def prepare(self) -> None:
        self._processor = load_processor(self.origin.checkpoint, for_audio=self._medium == "audio")

    def start(self, pool: int) -> Started:
        config, name = self.config, self.config.served_name
        logger.info(f"{name}: {self.compiled.summary}, for {self._medium} input")
        programs = self.compiled.load({}, {}, None, self._estimator())
        labels = texts = None
        if "text" in self._passes:
            tokenizer = self.origin.tokenizer

            def texts(truncate: bool | None) -> Inputs:
                cuts = config.auto_truncate if truncate is None else truncate
                return Inputs(tokenizer, self._length, cuts, "input")

        else:
            labels = LabelSet.of(SEQUENCE, self.origin.model_config)
        model = MediaEncoder(name, self._medium, self._processor, labels, texts, self._length)
        return Started(model, BatchTask(SampleRunner(programs)), programs)

    def _programs(self) -> list[Program]:
        with self.origin.checkpoint.reading("the network"):
            inputs = {"media": Input(self._shape(), torch.float32)}
            inputs["text"] = Input((1, self._length), torch.int64)
            return [compile_pass(self.network, n, n, {"values": inputs[n]}) for n in self._passes]

    def _shape(self) -> tuple[int, ...]:
        samples: list[Any] = [Image.new("RGB", size) for size in ((64, 48), (40, 90))]
        samples = samples if self._medium == "image" else [np.zeros(n, "f4") for n in (800, 4000)]
        first, second = (tuple(preprocess(self._processor, each).shape) for each in samples)
        if first != second:
            raise ValueError("its processor does not bring inputs to one size")
        return first

"""Brings a vision-language model onto the device: a decoder, and its tower beside it."""

from collections.abc import Mapping
from typing import Any

from PIL import Image

from npu_engine.device.arrays import round_up
from npu_engine.device.npus import PROGRAM_BYTES
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.errors import LoadError
from npu_engine.models.decoder import Decoder
from npu_engine.models.spec import ModelSpec
from npu_engine.models.towers.tower import Tower
from npu_engine.tasks.generation.loader import DecoderLoader
from npu_engine.tasks.generation.model import TextModel
from npu_engine.tasks.generation.runner import Runner
from npu_engine.tasks.model_loader import Memory
from npu_engine.tasks.origin import Origin
from npu_engine.tasks.vision.model import VisionModel
from npu_engine.tasks.vision.runner import VisionRunner
from npu_engine.tasks.vision.towers import compile_pass, kv_dtype, load_processor

_LIVE_STATES = 12  # About what a tower's layer holds at once, in hidden states.
_PROMPT_ALLOWANCE = 256  # For the text beside an image, where the two must share a chunk.


class VisionLoader(DecoderLoader):
    def __init__(self, origin: Origin, spec: ModelSpec) -> None:
        assert origin.family.vision is not None
        with origin.checkpoint.reading("config.json"):
            self._vision = origin.family.vision(origin.model_config)
        super().__init__(self._with_room(origin), spec)

    def host_memory(self, pool: int) -> Memory:
        memory = super().host_memory(pool)
        working = 4 * _LIVE_STATES * self._vision.activations
        return memory | {"programs": memory["programs"] + working}

    def npu_memory(self, pool: int) -> Memory:
        memory = super().npu_memory(pool)
        return memory | {
            "programs": memory["programs"] + len(self._vision.programs()) * PROGRAM_BYTES
        }

    def prepare(self) -> None:
        super().prepare()
        self._processor = load_processor(self.origin.checkpoint)
        with self.origin.checkpoint.reading("preprocessor_config.json"):
            _, (tile, *_) = self._vision.prepare(self._processor, Image.new("RGB", (64, 64)), True)
            for name, wanted in self._vision.programs()[tile.program].items():
                if (made := tile.inputs[name].shape)[1:] != wanted.shape[1:]:
                    raise ValueError(f"it makes {list(made)}, and the model takes {wanted.shape}")

    def _with_room(self, origin: Origin) -> Origin:
        config, vision = origin.config, self._vision
        if not vision.joint:
            return origin
        if not config.on_host:
            raise LoadError(
                f"{config.served_name} needs chunks that start where its images do, and those of "
                f"{config.npu} start at fixed places; use --npu host."
            )
        if not config.states("prefill_chunk_size"):
            room = vision.tile_tokens + (_PROMPT_ALLOWANCE if vision.joint == "prompt" else 0)
            return origin.changed(
                prefill_chunk_size=max(round_up(room, 64), config.prefill_chunk_size)
            )
        if config.prefill_chunk_size < vision.tile_tokens:
            raise LoadError(
                f"{config.served_name} reads an image in one chunk; --prefill-chunk-size must be "
                f"at least {vision.tile_tokens}, not {config.prefill_chunk_size}."
            )
        return origin

    def _decoder(self, origin: Origin, spec: ModelSpec) -> Decoder:
        decoder, vision = super()._decoder(origin, spec), self._vision
        dtype = kv_dtype(origin.config.float_format)
        decoder.tower = Tower(
            origin.blueprint(), {"image": vision.encode}, dtype, vision.language_modules
        )
        return decoder

    def _programs(self) -> list[Program]:
        with self.origin.checkpoint.reading("the vision tower"):
            buckets = self._vision.programs().items()
            towers = [compile_pass(self.network, "image", *bucket) for bucket in buckets]
        return [*super()._programs(), *towers]

    def _runner(self, programs: Mapping[str, LoadedProgram], *others: Any) -> Runner:
        return VisionRunner(self.network.spec, programs, *others)

    def _text_model(self, *text: Any) -> TextModel:
        return VisionModel(
            *text,
            vision=self._vision,
            processor=self._processor,
            chunk_size=self.config.prefill_chunk_size,
            dtype=kv_dtype(self.config.float_format),
        )

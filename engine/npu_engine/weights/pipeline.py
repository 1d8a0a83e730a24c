"""A diffusers pipeline as a checkpoint: a folder for each of its models, which its index lists."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig

from npu_engine.errors import LoadError
from npu_engine.weights.checkpoint import Checkpoint
from npu_engine.weights.model_files import PIPELINE_INDEX, PIPELINE_TOKENIZERS, ModelFiles

MODEL_TYPE = "stable-diffusion-xl"


class PipelineCheckpoint(Checkpoint):
    """Its tensors are named "folder/name"."""

    def __init__(self, files: ModelFiles) -> None:
        self.name, self.files = files.name, files
        self.index = self.read_json(files.setting(PIPELINE_INDEX))
        self.settings_read: dict[str, Any] = {PIPELINE_INDEX: self.index}
        self.rename: Callable[[str], str] = str
        self.raw_config = {
            "model_type": MODEL_TYPE,
            "architectures": [self.index.get("_class_name")],
        }

    def config(self, model_type: str | None = None) -> PreTrainedConfig:
        config = PreTrainedConfig()
        vars(config)["model_type"] = MODEL_TYPE
        return config

    def part_config(self, part: str, file: str = "config.json") -> dict[str, Any]:
        if not isinstance(fields := self.settings(f"{part}/{file}"), dict):
            raise LoadError(f"{self.name} lacks {part}/{file}; give a whole SDXL base pipeline.")
        return fields

    def small_files(self) -> list[Path]:
        found = (path for pattern in PIPELINE_TOKENIZERS for path in self.folder.glob(pattern))
        return sorted({*super().small_files(), *(p.relative_to(self.folder) for p in found)})

    def _prefix_of(self, path: Path) -> str:
        return f"{path.parent.name}/"

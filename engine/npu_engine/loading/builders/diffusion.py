"""Stable Diffusion XL. diffusers is an extra, so this is imported only for such a model."""

from typing import Any

import diffusers
import transformers
from torch import nn

from npu_engine.loading.build import Build, DeviceState, Part
from npu_engine.loading.source import ModelSource
from npu_engine.models.families import sdxl
from npu_engine.models.stack import Network
from npu_engine.models.towers.attention import ATTENTION
from npu_engine.models.towers.meta_model import without_values
from npu_engine.models.towers.tower import Tower
from npu_engine.npu.rules import apply_device_rules
from npu_engine.pipelines.draw.denoising import Denoiser
from npu_engine.pipelines.draw.model import DiffusionModel
from npu_engine.pipelines.towers import compile_pass
from npu_engine.runtime.batching import BatchWorker
from npu_engine.weights.pipeline import PipelineCheckpoint

_LIVE_PLANES = 10  # About what the VAE's two programs hold, in images of its outermost width.


def build_diffusion(source: ModelSource) -> Build:
    checkpoint, config = source.checkpoint, source.config
    assert isinstance(checkpoint, PipelineCheckpoint)
    model, network = _meta_pipeline(checkpoint), Network()
    unet, vae, side = model.unet.config, model.vae.config, sdxl.image_side(model)
    inputs, length = sdxl.inputs_of(model), model.text_encoder_2.config.max_position_embeddings
    network.tower = Tower(model, sdxl.PASSES, config.float_dtype)

    def create_model(_: Build, __: DeviceState) -> DiffusionModel:
        settings = checkpoint.part_config("scheduler", "scheduler_config.json")
        with checkpoint.reading("the scheduler and the tokenizers"):
            scheduler = _scheduler_class(checkpoint.index["scheduler"][1])
            scheduler.from_config(settings)
            return DiffusionModel(
                name=config.served_name,
                side=side,
                max_model_len=length,
                tokenizers={
                    f"tokens{n}": _tokenizer(checkpoint, f"tokenizer{n}", length)
                    for n in ("", "_2")
                },
                create_scheduler=lambda: scheduler.from_config(settings),
                has_blank_negative=checkpoint.index.get("force_zeros_for_empty_prompt", True),
                needs_mask=unet.in_channels > vae.latent_channels,
                truncates=config.auto_truncate,
            )

    def compile_programs() -> list[Any]:
        with checkpoint.reading("the network"):
            return [compile_pass(network, name, name, each) for name, each in inputs.items()]

    return Build(
        source=source,
        config=apply_device_rules(config, network),
        network=network,
        context=1,
        inputs_summary=f"for images of {side}x{side}",
        compile_programs=compile_programs,
        num_programs=len(inputs),
        parts={
            "text_encoder": Part(1, "model.text_encoder"),
            "unet": Part(1, "model.unet"),
            "vae": Part(2, "model.vae"),
        },
        activation_bytes=_LIVE_PLANES * 4 * side**2 * vae.block_out_channels[0],
        create_model=create_model,
        create_worker=lambda _, __, programs: BatchWorker(Denoiser(programs, unet, vae, side)),
    )


def _meta_pipeline(checkpoint: PipelineCheckpoint) -> Any:
    kinds: dict[str, Any] = {"unet": diffusers.UNet2DConditionModel, "vae": diffusers.AutoencoderKL}
    with without_values():
        parts = {
            name: sdxl.text_encoder(name, checkpoint.part_config(name), ATTENTION)
            for name in sdxl.TEXT_ENCODERS
        }
        parts |= {n: kind.from_config(checkpoint.part_config(n)) for n, kind in kinds.items()}
    model: Any = nn.ModuleDict(parts).eval()
    if model.unet.config.time_cond_proj_dim or model.vae.config.latents_mean:
        raise ValueError("time_cond_proj_dim and latents_mean are not supported")
    return model


def _scheduler_class(name: str) -> Any:
    kind = getattr(diffusers.schedulers, name, None)
    if not (isinstance(kind, type) and issubclass(kind, diffusers.SchedulerMixin)):
        raise ValueError(f"diffusers has no scheduler {name!r:.100}")
    return kind


def _tokenizer(checkpoint: PipelineCheckpoint, folder: str, length: int) -> Any:
    wrapper = transformers.CLIPTokenizer.from_pretrained(checkpoint.folder / folder)
    if len(wrapper) <= len(wrapper.added_tokens_decoder):
        raise FileNotFoundError(f"{folder} has no vocabulary")
    tokenizer = wrapper.backend_tokenizer
    tokenizer.no_truncation()
    tokenizer.enable_padding(pad_id=wrapper.pad_token_id, length=length)
    return tokenizer

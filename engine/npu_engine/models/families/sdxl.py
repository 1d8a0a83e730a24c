"""Stable Diffusion XL: two text encoders, a UNet and a VAE, from transformers and diffusers."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn

from npu_engine.compiler.trace import Input
from npu_engine.models.family import Family
from npu_engine.models.towers.tower import Pass

SDXL = Family(
    None,
    {},
    pipeline="diffusion",
    # transformers has dropped this prefix from one of the two encoders.
    rename=lambda name: name.replace("text_encoder/text_model.", "text_encoder/").replace("/", "."),
    context=lambda _: 1,
    architectures=tuple(f"StableDiffusionXL{each}Pipeline" for each in ("", "Img2Img", "Inpaint")),
)
TEXT_ENCODERS: dict[str, Any] = {
    "text_encoder": "CLIPTextModel",
    "text_encoder_2": "CLIPTextModelWithProjection",
}


def text_encoder(part: str, fields: dict[str, Any], attention: str) -> nn.Module:
    config = transformers.CLIPTextConfig.from_dict(fields)
    kind = getattr(transformers, TEXT_ENCODERS[part])
    module: nn.Module = kind._from_config(config, attn_implementation=attention, dtype="float32")
    return module


def _encode_text(model: Any, tokens: Tensor, tokens_2: Tensor) -> Tensor:
    """One row: both encoders' next-to-last states for each token, and then the whole text's."""
    first = model.text_encoder(tokens, output_hidden_states=True)
    second = model.text_encoder_2(tokens_2, output_hidden_states=True)
    states = torch.cat([first.hidden_states[-2], second.hidden_states[-2]], dim=-1)
    return torch.cat([states.flatten(1), second.text_embeds], dim=-1)[None]


def _predict_noise(model: Any, sample: Tensor, time: Tensor, text: Tensor, sizes: Tensor) -> Tensor:
    pooled = model.text_encoder_2.config.projection_dim
    states = text[:, :-pooled].reshape(1, -1, model.unet.config.cross_attention_dim)
    added = {"text_embeds": text[:, -pooled:], "time_ids": sizes}
    noise: Tensor = model.unet(sample, time[0], states, added_cond_kwargs=added).sample
    return noise.contiguous()


def _encode_image(model: Any, pixels: Tensor) -> Tensor:
    """The latents' means, and then the logarithms of their variances."""
    moments: Tensor = model.vae.quant_conv(model.vae.encoder(pixels))
    return moments.contiguous()


def _decode_image(model: Any, latents: Tensor) -> Tensor:
    pixels: Tensor = model.vae.decoder(model.vae.post_quant_conv(latents))
    return pixels.contiguous()


PASSES: dict[str, Pass] = {
    "text_encoder": _encode_text,
    "unet": _predict_noise,
    "vae_encoder": _encode_image,
    "vae_decoder": _decode_image,
}


def image_side(model: Any) -> int:
    return int(model.unet.config.sample_size << (len(model.vae.config.block_out_channels) - 1))


def inputs_of(model: Any) -> dict[str, dict[str, Input]]:
    """For each pass."""
    unet, text = model.unet.config, model.text_encoder_2.config
    side, plane = image_side(model), (unet.sample_size, unet.sample_size)
    tokens = Input((1, text.max_position_embeddings), torch.int64)
    text_size = text.max_position_embeddings * unet.cross_attention_dim + text.projection_dim

    def floats(*shape: int) -> Input:
        return Input((1, *shape), torch.float32)

    return {
        "text_encoder": {"tokens": tokens, "tokens_2": tokens},
        "unet": {
            "sample": floats(unet.in_channels, *plane),
            "time": floats(1),
            "text": floats(text_size),
            "sizes": floats(6),
        },
        "vae_encoder": {"pixels": floats(3, side, side)},
        "vae_decoder": {"latents": floats(model.vae.config.latent_channels, *plane)},
    }

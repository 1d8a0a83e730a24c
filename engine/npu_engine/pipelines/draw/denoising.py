"""One image on its way through the programs. diffusers' scheduler says what each step does."""

import inspect
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from npu_engine.device.runtime import LoadedProgram
from npu_engine.pipelines.towers import run_pass
from npu_engine.runtime.batching import BatchItem

Work = Generator[None, None, Tensor]  # It yields wherever it may pause.
Tokens = Mapping[str, Tensor]  # The text encoders' inputs.


@dataclass(eq=False, kw_only=True)
class Drawing(BatchItem):
    prompt: Tokens
    negative_prompt: Tokens | None  # None stands for zeros.
    scheduler: Any  # Its own, with its timesteps set.
    first_step: int
    guidance: float
    seed: int
    pixels: Tensor | None = None  # [1, 3, side, side], from -1 to 1.
    mask: Tensor | None = None  # [1, 1, side, side]: 1 where it is to be painted over.
    is_from_noise = True  # Whether the first step has no trace of `pixels`.

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (self.pixels, self.mask) if each is not None)


class Denoiser:
    """It draws random numbers in the order of diffusers' pipelines, so seeds agree with theirs."""

    batch_rows = batch_items = 1

    def __init__(
        self, programs: Mapping[str, LoadedProgram], unet: Any, vae: Any, side: int
    ) -> None:
        """`unet` and `vae` are those models' configs."""
        self._programs, self._scale = programs, vae.scaling_factor
        self._shape = (1, vae.latent_channels, unet.sample_size, unet.sample_size)
        self._takes_mask = unet.in_channels > vae.latent_channels
        # The size of the image, of its crop, and of the result.
        self._sizes = torch.tensor([[side, side, 0, 0, side, side]], dtype=torch.float32)

    def run(self, items: Sequence[Drawing]) -> Iterator[None]:
        (item,) = items
        texts = yield from self._encode_texts(item)
        latents = yield from self._denoise(item, texts)
        item.result = (yield from self._run("vae_decoder", latents=latents / self._scale)).numpy()

    def _encode_texts(self, item: Drawing) -> Generator[None, None, list[Tensor]]:
        """The prompt and, with guidance, what to steer away from."""
        prompt = (yield from self._run("text_encoder", **item.prompt))[0]
        if item.guidance <= 1:
            return [prompt]
        if item.negative_prompt is None:
            return [prompt, torch.zeros_like(prompt)]
        return [prompt, (yield from self._run("text_encoder", **item.negative_prompt))[0]]

    def _denoise(self, item: Drawing, texts: list[Tensor]) -> Work:
        scheduler, random = item.scheduler, torch.Generator().manual_seed(item.seed)
        times = scheduler.timesteps[item.first_step :]
        original, mask, extras = torch.zeros(self._shape), None, list[Tensor]()
        if item.pixels is not None and not (self._takes_mask and item.is_from_noise):
            original = yield from self._encode_image(item.pixels, random)
        noise = torch.randn(self._shape, generator=random)
        latents: Tensor = noise * scheduler.init_noise_sigma
        if not item.is_from_noise:
            latents = scheduler.add_noise(original, noise, times[:1])
        if item.mask is not None and item.pixels is not None:
            mask = interpolate(item.mask, self._shape[2:])
            extras = [mask, (yield from self._encode_image(item.pixels * (1 - item.mask), random))]

        is_random = "generator" in inspect.signature(scheduler.step).parameters
        options = {"generator": random} if is_random else {}
        for index, time in enumerate(times):
            sample = scheduler.scale_model_input(latents, time)
            sample = torch.cat([sample, *extras], dim=1) if self._takes_mask else sample
            predicted = yield from self._predict(sample, time, texts, item.guidance)
            latents = scheduler.step(predicted, time, latents, **options).prev_sample
            if mask is not None and not self._takes_mask:  # What is kept is put back at each step.
                following = times[index + 1 : index + 2]
                kept = (
                    scheduler.add_noise(original, noise, following) if len(following) else original
                )
                latents = (1 - mask) * kept + mask * latents
        return latents

    def _predict(self, sample: Tensor, time: Tensor, texts: list[Tensor], guidance: float) -> Work:
        given = {"sample": sample, "time": time.float().view(1, 1), "sizes": self._sizes}
        wanted = yield from self._run("unet", text=texts[0], **given)
        if len(texts) == 1:
            return wanted
        unwanted = yield from self._run("unet", text=texts[1], **given)
        return unwanted + guidance * (wanted - unwanted)

    def _encode_image(self, pixels: Tensor, random: torch.Generator) -> Work:
        mean, log_variance = (yield from self._run("vae_encoder", pixels=pixels)).chunk(2, dim=1)
        deviation = (log_variance.clamp(-30, 20) / 2).exp()
        latents: Tensor = (
            mean + deviation * torch.randn(mean.shape, generator=random)
        ) * self._scale
        return latents

    def _run(self, name: str, **inputs: Tensor) -> Work:
        yield from run_pass(program := self._programs[name], inputs)
        return torch.tensor(program.read("features"))[None]

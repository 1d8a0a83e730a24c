"""From sound to an encoder's embeddings. Their convolutions are host instructions."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm

from npu_engine.device import ops
from npu_engine.models.layers import Convolution, Embedding, Linear, Norm, norm_if
from npu_engine.models.spec import NormSpec, SpectrogramEmbedSpec, StackSpec, WaveformEmbedSpec


class SpectrogramEmbed(nn.Module):
    def __init__(self, spectrogram: SpectrogramEmbedSpec, spec: StackSpec) -> None:
        super().__init__()
        self.first = Convolution(spec.width, spectrogram.mel_bins, 3)
        self.second = Convolution(spec.width, spec.width, 3, stride=2)
        self.positions = Embedding(spec.context, spec.width)

    def forward(self, spectrogram: Tensor, positions: Tensor) -> Tensor:
        """[1, bins, 2 * tokens] -> [1, tokens, width]"""
        x = self.second(gelu(self.first(spectrogram, 1)), 1)
        embedded: Tensor = ops.activate(x.transpose(1, 2), "gelu", None) + self.positions(positions)
        return embedded


class WaveformFront(nn.Module):
    """Samples to frames, a short stretch at a time.

    Some models normalize the first convolution's channels over the whole recording. That
    convolution is linear, so their statistics follow from the mean and covariance of its inputs,
    which the caller takes over the real samples.
    """

    def __init__(self, waveform: WaveformEmbedSpec) -> None:
        super().__init__()
        self.norm_each_frame = waveform.norm_each_frame
        channels, depths = waveform.channels, [1, *waveform.channels[:-1]]
        self.convolutions = nn.ModuleList(
            Convolution(*shape, stride=stride, bias=waveform.bias)
            for *shape, stride in zip(
                channels, depths, waveform.kernels, waveform.strides, strict=True
            )
        )
        normed = channels if waveform.norm_each_frame else channels[:1]
        self.norms = nn.ModuleList(Norm(width, NormSpec(1e-5, centered=True)) for width in normed)

    def forward(self, samples: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
        """[1, 1, samples], [1, kernel] and [1, kernel, kernel] -> [1, frames, channels]"""
        x = samples
        for index, convolution in enumerate(self.convolutions):
            if self.norm_each_frame:
                norm = cast(Norm, self.norms[index])
                x = convolution(x).transpose(1, 2)
                x = layer_norm(x, x.shape[-1:], norm.weight, norm.bias).transpose(1, 2)
            elif index == 0:
                x = self._normalized_over_time(x, mean[0], covariance[0])
            else:
                x = convolution(x)
            x = gelu(x)
        return x.transpose(1, 2)

    def _normalized_over_time(self, x: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
        first, norm = cast(Convolution, self.convolutions[0]), cast(Norm, self.norms[0])
        taps = first.weight[:, 0]  # [channels, kernel]. The norm cancels any bias.
        scale = norm.weight * torch.rsqrt((taps @ covariance * taps).sum(-1) + 1e-5)
        weight, bias = (
            first.weight * scale[:, None, None],
            cast(Tensor, norm.bias) - taps @ mean * scale,
        )
        return torch.conv1d(x, weight, bias, [first.stride])


class FrameEmbed(nn.Module):
    """Widens a waveform's frames, and gives them positions by a convolution."""

    def __init__(self, waveform: WaveformEmbedSpec, spec: StackSpec) -> None:
        super().__init__()
        self.frame_norm = Norm(waveform.channels[-1], spec.norm)
        self.widen = Linear(waveform.channels[-1], spec.width, bias=True)
        self.kernel, groups = waveform.position_kernel, waveform.position_groups
        self.neighbours = Convolution(spec.width, spec.width // groups, self.kernel, groups=groups)
        self.norm = norm_if(waveform.has_norm, spec.width, spec.norm)

    def forward(self, frames: Tensor, real: Tensor) -> Tensor:
        """`real` is [1, tokens, 1]. The device skips padding rows, so they may hold anything."""
        x = torch.where(real > 0, self.widen(self.frame_norm(frames), None), 0.0)
        around = self.neighbours(x.transpose(1, 2), self.kernel // 2)[..., : x.shape[1]]
        embedded: Tensor = self.norm(x + gelu(around).transpose(1, 2))
        return embedded

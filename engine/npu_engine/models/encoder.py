"""The generic encoder: of tokens, of a spectrogram or of a waveform."""

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.audio_fronts import FrameEmbed, SpectrogramEmbed, WaveformFront
from npu_engine.models.layers import Linear, norm_if
from npu_engine.models.spec import DenseSpec, ModelSpec
from npu_engine.models.stack import Body, Embed, Network


class Dense(nn.Module):
    def __init__(self, depth: int, dense: DenseSpec, spec: ModelSpec) -> None:
        super().__init__()
        self.activation = dense.activation
        self.linear = Linear(depth, dense.columns, dense.bias)
        self.norm = norm_if(dense.norm_source is not None, dense.columns, spec.norm)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.norm(ops.activate(self.linear(x, None), self.activation, None))
        return result


class Readout(nn.Module):
    """Any rows of hidden states, or pooled ones, to labels' logits or to embeddings."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        depths = [spec.width, *(dense.columns for dense in spec.readout)]
        self.layers = nn.Sequential(
            *(Dense(depth, dense, spec) for depth, dense in zip(depths, spec.readout, strict=False))
        )

    def forward(self, hidden: Tensor) -> Tensor:
        result: Tensor = self.layers(hidden)
        return result


class Encoder(Network):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.front = spec.waveform and WaveformFront(spec, spec.waveform)
        self.embed: FrameEmbed | SpectrogramEmbed | Embed
        if spec.waveform:
            self.embed = FrameEmbed(spec, spec.waveform)
        else:
            self.embed = SpectrogramEmbed(spec) if spec.mel_bins else Embed(spec)
        self.body = Body(spec)
        self.readout = Readout(spec)
        for dense, layer in zip(spec.readout, self.readout.layers, strict=True):
            if dense.tied and isinstance(self.embed, Embed):
                layer.get_submodule("linear").weight = self.embed.table.weight
        if not spec.causal:
            # It sees an input whole, so a layer's keys and values are dead once it has run.
            first, *others = (layer.get_submodule("attention") for layer in self.body.layers)
            for attention in others:
                attention.cache = first.cache

"""The generic encoder: of tokens, of a spectrogram or of a waveform."""

from collections.abc import Sequence

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.audio_fronts import WaveformFront
from npu_engine.models.layers import Linear, norm_if
from npu_engine.models.spec import DenseSpec, StackSpec, WaveformEmbedSpec
from npu_engine.models.stack import Stack


class Dense(nn.Module):
    def __init__(self, depth: int, dense: DenseSpec, spec: StackSpec) -> None:
        super().__init__()
        self.activation = dense.activation
        self.linear = Linear(depth, dense.columns, dense.bias)
        self.norm = norm_if(dense.norm_source is not None, dense.columns, spec.norm)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.norm(ops.activate(self.linear(x, None), self.activation, None))
        return result


class Readout(nn.Module):
    """Any rows of hidden states, or pooled ones, to labels' logits or to embeddings."""

    def __init__(self, layers: Sequence[DenseSpec], spec: StackSpec) -> None:
        super().__init__()
        self.specs = layers
        depths = [spec.width, *(dense.columns for dense in layers)]
        self.layers = nn.Sequential(
            *(Dense(depth, dense, spec) for depth, dense in zip(depths, layers, strict=False))
        )

    def forward(self, hidden: Tensor) -> Tensor:
        result: Tensor = self.layers(hidden)
        return result


class Encoder(Stack):
    def __init__(
        self, spec: StackSpec, readout: Sequence[DenseSpec] = (), keeps_states: bool = False
    ) -> None:
        super().__init__(spec, None, keeps_states)
        self.front = (
            WaveformFront(spec.embed) if isinstance(spec.embed, WaveformEmbedSpec) else None
        )
        self.readout = Readout(readout, spec)
        for dense, layer in zip(readout, self.readout.layers, strict=True):
            if dense.tied:
                layer.get_submodule("linear").weight = self.get_parameter("embed.table.weight")
        if not spec.causal:
            # It sees an input whole, so a layer's keys and values are dead once it has run.
            for attention in self.body.attentions:
                attention.cache = self.body.attentions[0].cache

"""A transformers model as a `Decoder`: its graph, cut into an embedding, a body and a head."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from npu_engine.compiler.rows.graph import RowGraph, UntraceableError
from npu_engine.compiler.rows.replay import Replay
from npu_engine.device.arrays import Array
from npu_engine.models.attention import KvLayer
from npu_engine.models.decoder import Decoder, SamplingHead
from npu_engine.models.layers import Linear, Recurrence
from npu_engine.models.spec import DecoderSpec, HeadSpec, NormSpec, TokenEmbedSpec
from npu_engine.models.stack import Network
from npu_engine.models.towers.vision import Vision
from npu_engine.models.traced.layers import ExpertProjection, Metadata, Projection
from npu_engine.models.traced.mixers import Mixers
from npu_engine.models.traced.recorder import Recorder, without_values

STORED = "module"  # Under this, a network's parameters have transformers' names.


@dataclass(frozen=True, kw_only=True)
class TracedSpec(DecoderSpec):
    """The layers and norms are in the graph, so it describes none."""

    widest: int  # Of the vectors in a row.
    window: int

    def _check_layers(self) -> None:
        pass

    @property
    def row_bytes(self) -> int:
        return 4 * (2 * self.widest + 4 * self.width)

    @property
    def longest_window(self) -> int:
        return self.window


class Part(nn.Module):
    """The graph from some nodes to another, with the layers and weights that lie between."""

    def __init__(self, recorder: Recorder, result: Array, **given: Array) -> None:
        super().__init__()
        self.replay = replay = Replay(recorder.graph, given, result)
        self.layers = nn.ModuleList(dict.fromkeys(filter(None, map(_layer_of, replay.calls))))
        self.vectors = nn.ParameterList(recorder.vector(*each) for each in replay.weights.items())
        self._places = {path: place for place, path in enumerate(replay.weights)}

    def run(self, inputs: dict[str, Tensor]) -> Tensor:
        metadata = Metadata(inputs["positions"], inputs.get("adapters"), inputs)
        return self.replay.forward(lambda path: self.vectors[self._places[path]], metadata, inputs)

    def forward(self, **inputs: Tensor) -> Tensor:
        return self.run(inputs)


class TracedBody(Part):
    states = weights = ()  # It has no outputs but the hidden states.


class TracedHead(SamplingHead):
    def __init__(self, spec: DecoderSpec, logits: Linear, part: Part) -> None:
        super().__init__(spec)
        self.logits, self.part = logits, part

    def compute_logits(self, hidden: Tensor, positions: Tensor, adapters: Tensor | None) -> Tensor:
        rows = {"hidden": hidden, "positions": positions}
        return self.part.run(rows if adapters is None else rows | {"adapters": adapters})


class TracedDecoder(Decoder):
    encoder = cross_kv = None

    def __init__(
        self, model: Any, context: int, takes_adapters: bool, vision: Vision | None
    ) -> None:
        """`model` is of no use afterwards. Raises UntraceableError with what stands in the way."""
        Network.__init__(self)
        self.aliases = without_values(model)
        self.stored_shapes = {
            name: tuple(x.shape) for name, x in model.state_dict(keep_vars=True).items()
        }
        recorder = Recorder(context)
        graph = recorder.graph
        rows = {"tokens": recorder.input("tokens"), "positions": recorder.input("positions")}
        self.body_inputs = {"tokens": ()}
        if vision and vision.has_coordinates:
            self.body_inputs = {"tokens": (), "coordinates": (3,)}
            rows["coordinates"] = recorder.input("coordinates", 3)
        embeddings, logits = _trace(model, recorder, rows, context, vision)
        linear, hidden = _last_linear(graph, logits)
        _keep_routers_wide(graph)

        embed = Part(recorder, embeddings, tokens=rows["tokens"], positions=rows["positions"])
        body = TracedBody(recorder, hidden, embeddings=embeddings, **rows)
        head = Part(recorder, logits, hidden=hidden, positions=rows["positions"])
        mixers = [each for each in body.layers if isinstance(each, KvLayer | Recurrence)]
        if not mixers:
            raise UntraceableError("it computes attention without transformers' interface")
        self.spec = TracedSpec(
            context=context,
            width=len(hidden),
            embed=TokenEmbedSpec(logits.size),
            embedding_width=len(embeddings),
            has_bidirectional_ranges=bool(vision and vision.bidirectional),
            layers=(),
            norm=NormSpec(0),
            head=HeadSpec(logits.size),
            widest=body.replay.widest,
            window=max(getattr(each, "window", 0) for each in mixers),
        )
        # Registered first, since a parameter is stored under its first name.
        self.add_module(STORED, nn.Module())
        self.sources = self._name_parameters(recorder, [embed, body, head], linear)
        self.transposed = recorder.transposed
        self.embed, self.body = embed, body  # type: ignore[assignment]
        self.head, self.takes_adapters = TracedHead(self.spec, linear, head), takes_adapters
        for each in self.linears.values() if takes_adapters else ():
            each.add_adapter_slots()

    @cached_property
    def layers(self) -> list[nn.Module]:
        modules = self.get_submodule(STORED).named_modules()
        return [module for name, module in modules if re.fullmatch(r"\D+\.\d+", name)]

    def _name_parameters(
        self, recorder: Recorder, parts: list[Part], head: Linear
    ) -> dict[nn.Parameter, str]:
        """Files what the parts use under transformers' names, and gives those."""
        used = {parameter for part in parts for parameter in part.parameters()}
        paths = {each: path for path, each in recorder.parameters.items() if each in used}
        layers = (layer for part in parts for layer in part.layers)
        for layer in dict.fromkeys(layers):
            if layer is not head and not isinstance(layer, KvLayer | Recurrence):
                self._place(paths[layer.weight].removesuffix(".weight"), layer)  # type: ignore[index]
        placed = {*self.parameters(), *head.parameters()}
        for parameter, path in paths.items():
            if parameter not in placed:
                self._place(path, parameter)
        return paths

    def _place(self, path: str, item: nn.Module | nn.Parameter) -> None:
        *folders, name = path.split(".")
        owner = self.get_submodule(STORED)
        for folder in folders:
            if not hasattr(owner, folder):
                owner.add_module(folder, nn.Module())
            owner = owner.get_submodule(folder)
        if hasattr(owner, name) and getattr(owner, name) is not None:
            raise UntraceableError(f"it uses {path} in two ways")
        setattr(owner, name, item)


def _trace(
    model: Any, recorder: Recorder, rows: Mapping[str, Array], context: int, vision: Vision | None
) -> tuple[Array, Array]:
    """The addresses of the embeddings and of the logits.

    The embeddings end with room for what an image adds to each of its tower's `deep_layers`.
    """
    graph, deep_layers = recorder.graph, vision.deep_layers if vision else 0
    embeddings: list[Array] = []

    def cut(_: nn.Module, __: Any, output: Tensor) -> Tensor | None:
        if embeddings:  # A later lookup belongs to the body.
            return None
        room = graph.constant(np.zeros(deep_layers * output.numel()))
        whole = graph.whole(np.append(recorder.addresses(output), room))
        embeddings.extend(whole.reshape(-1, *output.shape))
        return recorder.symbol(embeddings[0])

    def add_features(index: int, _: nn.Module, __: Any, output: Tensor) -> Tensor:
        return output + recorder.symbol(embeddings[1 + index])

    model.get_input_embeddings().register_forward_hook(cut)
    for index in range(deep_layers):
        model.get_decoder().layers[index].register_forward_hook(partial(add_features, index))
    with torch.inference_mode(), recorder:
        given = {name: recorder.symbol(x[None], torch.int64) for name, x in rows.items()}
        positions = (
            given["coordinates"].view(3, 1, 1) if "coordinates" in rows else given["positions"]
        )
        mixers = Mixers(recorder, given["positions"][0, 0], context, vision)
        with mixers.standing_in(model):
            outputs = model(
                input_ids=given["tokens"], position_ids=positions, cache=mixers, use_cache=True
            )
        return np.ravel(embeddings), recorder.addresses(outputs.logits)


def _last_linear(graph: RowGraph, logits: Array) -> tuple[Projection, Array]:
    """And its input. What follows it may read nothing else of the token."""
    behind = graph.ancestors(logits, stop=lambda index: graph.nodes[index].kind == "call")
    sources = [graph.nodes[n] for n in behind if graph.nodes[n].kind in ("call", "input")]
    if len(sources) != 1 or not isinstance(layer := _layer_of(sources[0].payload), Projection):
        raise UntraceableError("its logits do not come from one linear layer")
    return layer, sources[0].operands[0]


def _keep_routers_wide(graph: RowGraph) -> None:
    """A router's rounding would change which experts run, and it is small."""
    for call in [
        each for each in graph.nodes if isinstance(_layer_of(each.payload), ExpertProjection)
    ]:
        ids = call.operands[1]
        for index in graph.ancestors(ids, stop=lambda index: graph.nodes[index].kind == "call"):
            if isinstance(layer := _layer_of(graph.nodes[index].payload), Projection):
                layer.keeps_float32 = True


def _layer_of(run: Any) -> Any:
    return getattr(run, "__self__", None)

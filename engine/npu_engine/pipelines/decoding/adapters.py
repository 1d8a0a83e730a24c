"""One model's adapter slots on the device, and adapters made ready to be copied into them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor
from torch.nn.functional import pad

from npu_engine.config import ModelConfig
from npu_engine.device import ops
from npu_engine.device.arrays import Array, Buffer, allocate_together, as_array, dtype_name
from npu_engine.device.executors import Executor
from npu_engine.models.parameters import ParameterReader
from npu_engine.models.stack import Network
from npu_engine.weights.peft_config import PeftConfig

ADAPTER_SLOTS = "adapters"  # The name of their cache group.
_FACTOR = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_([AB])\.weight")
_BASE_COPY = re.compile(r"(?:base_model\.model\.)?(.+)\.base_layer\.(weight|bias)")


@dataclass(frozen=True)
class Adapter:
    name: str
    key: str  # A digest of its content, which is all that slots and cached KV know it by.
    # By linear layer: its rank, and one slot's A and B, with the scale folded into B.
    layers: Mapping[str, tuple[int, Array, Array]] = field(repr=False)


def slot_buffers(network: Network, config: ModelConfig) -> dict[str, Buffer]:
    buffers, dtype = {}, dtype_name(config.float_dtype)
    for name, linear in network.linears.items():
        a, b = ops.lora_shapes(config.max_loras, config.max_lora_rank, *linear.weight.shape)
        buffers[f"{name}.lora_a"] = Buffer(a, dtype)
        buffers[f"{name}.lora_b"] = Buffer(b, dtype)
        buffers[f"{name}.lora_ranks"] = Buffer((config.max_loras,), "int32")
    return buffers


class AdapterStore:
    def __init__(
        self,
        parameters: ParameterReader,
        base_holds: Callable[[str, Tensor], bool],
        config: ModelConfig,
        executor: Executor,
    ) -> None:
        """`base_holds` says whether the base model's parameter of that name has those values."""
        self._linears, self._parts_of = parameters.network.linears, parameters.linears
        self._base_holds = base_holds
        self._executor = executor
        self._max_rank = config.max_lora_rank
        self._dtype = config.float_dtype
        self._resident: dict[int, str] = {}
        self.arrays = allocate_together(slot_buffers(parameters.network, config))

    def prepare(self, name: str, config: PeftConfig, tensors: Mapping[str, Tensor]) -> Adapter:
        """Any thread may call this. It raises ValueError unless every tensor has a use."""
        factors: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in sorted(tensors.items()):
            if (factor := _FACTOR.fullmatch(key)) and self._parts(factor[1]):
                factors[factor[1]][factor[2]] = tensor
            elif not self._repeats_the_base(key, tensor):
                raise ValueError(
                    f"its tensor {key!r} would go unused, as it is not a LoRA factor of a linear "
                    "layer that this model can adapt (embeddings, routers and experts cannot be)"
                )
        if not factors:
            raise ValueError("it has no LoRA tensors")
        layers: dict[str, tuple[int, Array, Array]] = {}
        for module, pair in factors.items():
            layers |= self._convert(module, pair, config)
        digest = hashlib.sha256()
        for module, (rank, a, b) in sorted(layers.items()):
            for piece in (f"{module}/{rank}".encode(), a.tobytes(), b.tobytes()):
                digest.update(piece)
        return Adapter(name, digest.hexdigest(), layers)

    def install(self, adapter: Adapter, slot: int) -> None:
        """On the engine's thread. Nothing is compiled: the programs already read these arrays."""
        if self._resident.get(slot) == adapter.key:
            return
        self._resident[slot] = adapter.key
        for module in self._linears:
            rank = 0
            if module in adapter.layers:
                rank, a, b = adapter.layers[module]
                self.arrays[f"{module}.lora_a"][slot] = a
                self.arrays[f"{module}.lora_b"][slot] = b
            self.arrays[f"{module}.lora_ranks"][slot] = rank

    def _parts(self, module: str) -> dict[str, slice]:
        return self._parts_of.get(module, {})

    def _convert(
        self, module: str, pair: Mapping[str, Tensor], config: PeftConfig
    ) -> dict[str, tuple[int, Array, Array]]:
        """PEFT stores A and B the same way round whatever `fan_in_fan_out` says of the base."""
        rank, scale = config.rank_and_scale(module)
        if rank > self._max_rank:
            raise ValueError(f"{module} has rank {rank}, above --max-lora-rank {self._max_rank}")
        parts = self._parts(module)
        last, last_rows = list(parts.items())[-1]
        depth = self._linears[last].weight.shape[1]
        for letter, shape in (("A", [rank, depth]), ("B", [last_rows.stop, rank])):
            found = list(pair[letter].shape) if letter in pair else "missing"
            if found != shape or not pair[letter].is_floating_point():
                raise ValueError(
                    f"lora_{letter} of {module} is {found}, but this model and its config "
                    f"imply floats of {shape}"
                )
        a, b = pair["A"].float(), pair["B"].float() * scale
        if not (a.isfinite().all() and b.isfinite().all()):
            raise ValueError(f"the weights of {module} are not finite")
        return {
            part: (rank, self._slot(f"{part}.lora_a", a), self._slot(f"{part}.lora_b", b[rows]))
            for part, rows in parts.items()
        }

    def _slot(self, array: str, matrix: Tensor) -> Array:
        _, rows, width = self.arrays[array].shape
        padded = pad(matrix, (0, width - matrix.shape[1], 0, rows - len(matrix))).to(self._dtype)
        return as_array(self._executor.lay_out_lora(padded.contiguous())).copy()

    def _repeats_the_base(self, key: str, tensor: Tensor) -> bool:
        """PEFT saves the head's own weights beside an adapter that targets it."""
        copy = _BASE_COPY.fullmatch(key)
        if not copy or list(self._parts(copy[1])) != ["head.logits"]:
            return False
        if getattr(self._linears["head.logits"], copy[2]) is None:
            return False
        return self._base_holds(f"head.logits.{copy[2]}", tensor)

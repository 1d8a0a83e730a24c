"""Reads a config's quantization settings, and finds the tensors that each matrix is stored as."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from npu_engine.device.formats import GROUP, QuantFormat
from npu_engine.weights.schemes import layouts
from npu_engine.weights.schemes.matrix import Levels, StoredMatrix, native_format

# For hardware that rounds a layer's inputs or the KV cache. Here neither is rounded so.
ACTIVATION_SCALES = r"(input|output|activation|q|k|v|kv|prob)_(scale|global_scale|zero_point)"

_COMPRESSED_FORMATS = (
    *("pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision"),
    *("mxfp4-pack-quantized", "nvfp4-pack-quantized", "mxfp8-quantized", "dense"),
)


class UnsupportedSchemeError(Exception):
    """Its text is the setting that cannot be honoured."""


@dataclass(frozen=True)
class Scheme:
    """A setting that may differ between layers has all its values, and the shapes pick one."""

    label: str
    layouts: tuple[type[StoredMatrix], ...]
    levels: Levels = "integer"
    bits: Collection[int] = (8,)
    group_shapes: Collection[tuple[int, int]] = ()
    is_symmetric: bool = True
    is_reordered: bool = False
    zeros_less_one: bool = False
    only_experts: bool = False

    @property
    def usual_format(self) -> QuantFormat | None:
        """For a plan, which has only the config. The scales' own type may add a little."""
        is_fine = self.levels != "e2m1" or all(g == GROUP for _, g in self.group_shapes)
        if self.is_reordered or not is_fine:
            return None
        scale = "float32" if self.levels == "e4m3" else "bfloat16"
        return native_format(self.levels, max(self.bits), not self.is_symmetric, scale)  # type: ignore[arg-type]

    def find(self, names: Collection[str]) -> dict[str, tuple[type[StoredMatrix], dict[str, str]]]:
        """By the name that a matrix would have unquantized: its layout, and its tensors by role."""
        found = {}
        for layout in self.layouts:
            (end,) = layout.NAMES["codes"]
            for stem in (name.removesuffix(end) for name in names if name.endswith(end)):
                parts = {
                    role: stem + each
                    for role, ends in layout.NAMES.items()
                    for each in ends
                    if stem + each in names
                }
                is_sized = "size" in parts or "size" not in layout.NAMES
                if "scales" in parts and is_sized and stem + layout.WHOLE not in found:
                    found[stem + layout.WHOLE] = layout, parts
        return found


# Model Optimizer's checkpoints have this layout, and some say nothing of it.
PLAIN_FP8 = Scheme("FP8", (layouts.ScaledBytes,), "e4m3")


def read_scheme(settings: Mapping[str, Any]) -> Scheme:
    match settings.get("quant_method"):
        case "awq":
            return _awq(settings)
        case "gptq":
            return _gptq(settings)
        case "compressed-tensors":
            return _compressed(settings)
        case "mxfp4":
            return Scheme("MXFP4", (layouts.Mxfp4Experts,), "e2m1", (4,), only_experts=True)
        case "fp8" | "fbgemm_fp8":
            blocks = _shapes([settings.get("weight_block_size")])
            return Scheme("FP8", (layouts.ScaledBytes,), "e4m3", group_shapes=blocks)
        case None | "modelopt" if settings.get("quant_algo") == "FP8":
            return PLAIN_FP8
        case method:
            raise UnsupportedSchemeError(repr(settings.get("quant_algo") or method or settings))


def _awq(settings: Mapping[str, Any]) -> Scheme:
    for key in ("version", "format", "checkpoint_format"):
        _require(key, str(settings.get(key) or "gemm").lower(), "gemm")
    _require("bits", settings.get("bits", 4), 4)
    _require("backend", settings.get("backend") == "llm-awq" and "llm-awq", False)
    groups = _shapes([(1, settings.get("group_size", 128))])
    return Scheme("AWQ", (layouts.Awq,), bits=(4,), group_shapes=groups, is_symmetric=False)


def _gptq(settings: Mapping[str, Any]) -> Scheme:
    version = settings.get("checkpoint_format") or settings.get("format") or "gptq"
    _require("checkpoint_format", version, "gptq", "gptq_v2")
    for key in ("is_marlin_format", "rotation", "adapter"):
        _require(key, settings.get(key) or None, None)
    layers = [settings, *({**settings, **own} for own in (settings.get("dynamic") or {}).values())]
    for layer in layers:
        _require("bits", layer["bits"], 2, 3, 4, 8)
    return Scheme(
        "GPTQ",
        (layouts.Gptq,),
        bits={layer["bits"] for layer in layers},
        group_shapes=_shapes((1, layer.get("group_size", 128)) for layer in layers),
        is_symmetric=all(layer.get("sym", True) for layer in layers),
        is_reordered=any(n.get("desc_act") and not n.get("static_groups") for n in layers),
        zeros_less_one=version == "gptq",
    )


def _compressed(settings: Mapping[str, Any]) -> Scheme:
    _require("transform_config", settings.get("transform_config") or None, None)
    sparse = (settings.get("sparsity_config") or {}).get("format", "dense")
    _require("sparsity_config", sparse, "dense")
    groups = list((settings.get("config_groups") or {}).values())
    for stated in (settings, *groups):
        _require("format", stated.get("format") or "dense", *_COMPRESSED_FORMATS)
    weights = [group["weights"] for group in groups if group.get("weights")]
    if weights:  # Before that, weights are floats beside scales that have yet to be applied.
        _require("quantization_status", settings.get("quantization_status"), "compressed", "frozen")
    first = weights[0] if weights else {}
    floats: Levels = "e2m1" if first.get("num_bits") == 4 else "e4m3"
    return Scheme(
        "compressed-tensors",
        (layouts.PackedIntegers, layouts.PackedFp4, layouts.ScaledBytes),
        floats if first.get("type") == "float" else "integer",
        bits={each["num_bits"] for each in weights} or {8},
        group_shapes=_shapes(
            each.get("block_structure") or (1, each.get("group_size")) for each in weights
        ),
        is_symmetric=all(each.get("symmetric", True) for each in weights),
        is_reordered=any(each.get("actorder") in ("group", "dynamic", True) for each in weights),
    )


def _shapes(stated: Iterable[Any]) -> set[tuple[int, int]]:
    """A size of -1, or none, means whole rows."""
    return {(rows, group) for rows, group in filter(None, stated) if rows > 0 and (group or 0) > 0}


def _require(key: str, value: object, *supported: object) -> None:
    if value not in supported:
        raise UnsupportedSchemeError(f"{key} = {value!r}")

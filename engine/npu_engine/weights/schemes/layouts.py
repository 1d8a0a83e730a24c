"""How each tool lays out a quantized matrix."""

from typing import ClassVar

import torch
from torch import Tensor

from npu_engine.device.formats import GROUP, split_bytes
from npu_engine.weights.schemes.matrix import Levels, Parts, StoredMatrix, expect, unpack_words

_Names = dict[str, tuple[str, ...]]
_BYTES: dict[torch.dtype, Levels] = {
    torch.int8: "integer",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
}


def _words(count: int, bits: int) -> int:
    return -(-count * bits // 32)


class Gptq(StoredMatrix):
    """Codes are packed along the depth, and zero points along the columns."""

    NAMES: ClassVar[_Names] = {
        "codes": (".qweight",),
        "scales": (".scales",),
        "zero_points": (".qzeros",),
        "groups": (".g_idx",),
    }
    WHOLE = ".weight"

    def describe(self, headers: Parts) -> None:
        (groups, columns), words = headers["scales"].shape, len(headers["codes"])
        self.bits = 32 * headers["zero_points"].shape[-1] // columns
        if self.bits not in self.settings.bits:
            raise ValueError(f"its zero points have {self.bits} bits, unlike config.json's")
        depth = len(headers["groups"]) if "groups" in headers else 32 * words // self.bits
        expect(headers, "codes", torch.int32, _words(depth, self.bits), columns)
        expect(headers, "zero_points", torch.int32, groups, _words(columns, self.bits))
        expect(headers, "scales", None, groups, columns)
        expect(headers, "groups", torch.int32, depth)
        self.shape, self.has_zero_points = (columns, depth), not self.settings.is_symmetric
        self.is_reordered = self.settings.is_reordered and groups > 1
        if self.is_reordered and "groups" not in headers:
            raise ValueError("it has no g_idx, though config.json says desc_act")
        self.find_groups(columns, groups)

    def codes(self, parts: Parts) -> Tensor:
        return unpack_words(parts["codes"].T, self.bits, self.shape[1])

    def scales(self, parts: Parts) -> Tensor:
        return super().scales(parts).T

    def zero_points(self, parts: Parts) -> Tensor:
        words, bits, lacking = parts["zero_points"], self.bits, int(self.settings.zeros_less_one)
        if 32 % bits == 0:  # The ones were subtracted from whole words, and may have borrowed.
            words, lacking = words + lacking * (0xFFFFFFFF // ((1 << bits) - 1)), 0
        return (unpack_words(words, bits, self.shape[0]) + lacking & (1 << bits) - 1).T


class Awq(StoredMatrix):
    """Both are packed along the columns, with each eight's even ones before its odd ones."""

    NAMES: ClassVar[_Names] = {
        role: Gptq.NAMES[role] for role in ("codes", "scales", "zero_points")
    }
    WHOLE = ".weight"
    bits, has_zero_points = 4, True

    def describe(self, headers: Parts) -> None:
        (groups, columns), depth = headers["scales"].shape, len(headers["codes"])
        expect(headers, "codes", torch.int32, depth, columns // 8)
        expect(headers, "zero_points", torch.int32, groups, headers["zero_points"].shape[1])
        expect(headers, "scales", None, groups, 8 * headers["zero_points"].shape[1])
        self.shape = (columns, depth)
        self.find_groups(columns, groups)

    def codes(self, parts: Parts) -> Tensor:
        return self._unpack(parts["codes"])

    def scales(self, parts: Parts) -> Tensor:
        return super().scales(parts).T

    def zero_points(self, parts: Parts) -> Tensor:
        return self._unpack(parts["zero_points"])

    def _unpack(self, words: Tensor) -> Tensor:
        nibbles = split_bytes(words.view(torch.uint8), 4, 1).view(len(words), -1, 2, 4)
        return nibbles.permute(1, 3, 2, 0).flatten(0, 2)


class PackedIntegers(StoredMatrix):
    """compressed-tensors' `pack-quantized`. The header of "size" holds its values too."""

    NAMES: ClassVar[_Names] = {
        "codes": ("_packed",),
        "scales": ("_scale",),
        "size": ("_shape",),
        "zero_points": ("_zero_point",),
        "groups": ("_g_idx",),
    }

    def describe(self, headers: Parts) -> None:
        columns, depth = self.shape = tuple(headers["size"].tolist())
        words = headers["codes"].shape[-1]
        widths = [bits for bits in self.settings.bits if _words(depth, bits) == words]
        if len(widths) != 1:
            raise ValueError(f"{words} words for {depth} weights do not fit config.json's num_bits")
        self.bits, scales = widths[0], torch.atleast_2d(headers["scales"])
        expect(headers, "codes", torch.int32, columns, words)
        expect({"scales": scales}, "scales", None, *scales.shape[-2:])
        expect(headers, "zero_points", torch.int32, _words(len(scales), self.bits), scales.shape[1])
        expect(headers, "groups", torch.int32, depth)
        self.has_zero_points, self.is_reordered = "zero_points" in headers, "groups" in headers
        self.find_groups(*scales.shape)

    def codes(self, parts: Parts) -> Tensor:
        return unpack_words(parts["codes"], self.bits, self.shape[1])

    def scales(self, parts: Parts) -> Tensor:
        return torch.atleast_2d(super().scales(parts))  # type: ignore[no-any-return]

    def zero_points(self, parts: Parts) -> Tensor | None:
        if not self.has_zero_points:
            return None
        return unpack_words(parts["zero_points"].T, self.bits, len(self.scales(parts))).T


class ScaledBytes(StoredMatrix):
    """FP8 or int8, with a scale for the matrix, each row, each group or each block."""

    NAMES: ClassVar[_Names] = {
        "codes": ("",),
        "scales": ("_scale", "_scale_inv"),  # Despite its name, the second multiplies too.
        "zero_points": ("_zero_point",),
    }
    bits = 8

    def describe(self, headers: Parts) -> None:
        codes, scales = headers["codes"], headers["scales"]
        if codes.dtype not in _BYTES or codes.ndim < 2:
            raise ValueError(f"it is {codes.dtype} {list(codes.shape)}, and yet has a scale")
        self.shape, self.levels = tuple(codes.shape), _BYTES[codes.dtype]
        grid = self._as_grid(scales).shape
        if scales.dtype != torch.uint8:
            expect(headers, "scales", None, *scales.shape)
        expect(headers, "zero_points", torch.int8, *scales.shape)
        self.has_zero_points = "zero_points" in headers
        self.find_groups(*grid[-2:])

    def codes(self, parts: Parts) -> Tensor:
        return parts["codes"].view(torch.uint8) ^ (128 if self.levels == "integer" else 0)

    def scales(self, parts: Parts) -> Tensor:
        return self._as_grid(super().scales(parts))

    def zero_points(self, parts: Parts) -> Tensor | None:
        return self._as_grid(parts["zero_points"].int() + 128) if self.has_zero_points else None

    def _as_grid(self, values: Tensor) -> Tensor:
        stack = self.shape[:-2]
        if values.numel() == 1:
            return values.reshape(()).expand(*stack, 1, 1)
        if values.shape[: len(stack)] != stack or values.ndim > len(self.shape):
            raise ValueError(f"its scales are {list(values.shape)}, for {list(self.shape)} weights")
        return values.reshape(*values.shape, *[1] * (len(self.shape) - values.ndim))


class PackedFp4(StoredMatrix):
    """compressed-tensors' MXFP4 and NVFP4. A byte's low nibble comes first."""

    NAMES: ClassVar[_Names] = {
        "codes": ("_packed",),
        "scales": ("_scale",),
        "divisor": ("_global_scale",),
    }
    levels, bits = "e2m1", 4

    def describe(self, headers: Parts) -> None:
        columns, pairs = headers["codes"].shape
        is_nvfp4 = "divisor" in headers
        self.shape, self.group_shape = (columns, 2 * pairs), (1, 16 if is_nvfp4 else GROUP)
        scale = torch.float8_e4m3fn if is_nvfp4 else torch.uint8
        expect(headers, "codes", torch.uint8, columns, pairs)
        expect(headers, "scales", scale, columns, -(-2 * pairs // self.group_shape[1]))
        expect(headers, "divisor", None, 1)

    def codes(self, parts: Parts) -> Tensor:
        return split_bytes(parts["codes"], 4, 1)

    def scales(self, parts: Parts) -> Tensor:
        return super().scales(parts) / parts.get("divisor", 1)


class Mxfp4Experts(PackedFp4):
    """gpt-oss's. Unquantized, it would be [experts, depth, columns]."""

    NAMES: ClassVar[_Names] = {"codes": ("_blocks",), "scales": ("_scales",)}
    is_transposed, group_shape = True, (1, GROUP)

    def describe(self, headers: Parts) -> None:
        experts, columns, groups = headers["scales"].shape
        expect(headers, "scales", torch.uint8, experts, columns, groups)
        expect(headers, "codes", torch.uint8, experts, columns, groups, GROUP // 2)
        self.shape = (experts, columns, groups * GROUP)

    def codes(self, parts: Parts) -> Tensor:
        return super().codes(parts).flatten(-2)

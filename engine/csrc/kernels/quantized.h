// The quantized formats of matrix products, whose weights are `scale · level - minimum`.
//
// npu_engine/device/formats.py defines a block's fields. In a panel each field holds all the
// columns, side by side, so that one load serves a vector of them.
#pragma once

#include "kernels/inputs.h"
#include "kernels/tile.h"
#include "operands.h"

namespace npu::NPU_ISA {

// A lane of each of a panel's columns.
constexpr int kStepBytes = kPanel * 4;

using Codes = Quantization::Codes;

// What a block holds between its scale and its codes.
enum class Header {
  none,
  zero_point,
  scales_and_minimums,  // Of eight groups, as in Q4_K and Q5_K.
  half_scales,          // Of sixteen half groups, as in Q6_K.
};

// Levels lie within ±`Reach`. Up to 16, or 32 with half groups, `SmallProduct` can sum them.
template <Codes Kind, int BitCount, Header Extra = Header::none, int Reach = 1 << (BitCount - 1)>
struct Quantized {
  static constexpr Codes kCodes = Kind;
  static constexpr Header kHeader = Extra;
  static constexpr int kBits = BitCount;
  static constexpr bool kHasMinimum =
      Extra == Header::zero_point || Extra == Header::scales_and_minimums;
  static constexpr int kParts = Extra == Header::half_scales ? 2 : 1;  // Scales in a group.
  static constexpr int kBlockGroups = Extra == Header::none || Extra == Header::zero_point ? 1 : 8;
  static constexpr int kHeaderBytes = kPanel * (Extra == Header::none          ? 0
                                                : Extra == Header::zero_point  ? 1
                                                : Extra == Header::half_scales ? 16
                                                                               : 2 + 16);
  // Four-bit codes beside a minimum need no offset, since their sums fit as they are.
  static constexpr int kOffset = kHasMinimum && kBits == 4 ? 0 : Reach;

  using Inputs = std::conditional_t<Kind == Codes::e4m3, FloatInputs<Float32>,
                                    std::conditional_t<(Reach < 128), SmallInputs, ByteInputs>>;

  static bool matches(const Quantization& stated) {
    bool within_reach = true;
    for (const int level : stated.table) within_reach &= -Reach <= level && level < Reach;
    return stated.codes == kCodes && stated.bits == kBits && stated.zero_points == kHasMinimum &&
           stated.group == kGroup / kParts && stated.block == kGroup * kBlockGroups && within_reach;
  }
};

template <class Format>
constexpr bool kQuantized = requires { Format::kBits; };

// What is known of a quantized matrix only at run time.
struct BlockLayout {
  DType scale{};
  int64_t scale_bytes = 0, bytes = 0;  // In a panel: of a block's scales, and of all of it.
  uint8_t table[16] = {};              // Plus the offset.

  template <class Format>
  void describe(const Quantization& stated) {
    scale = stated.scale;
    scale_bytes = kPanel * (scale == DType::float32 ? 4 : 2);
    bytes = scale_bytes + Format::kHeaderBytes + Format::kBlockGroups * Format::kBits * kStepBytes;
    for (int i = 0; i < 16; ++i) table[i] = stated.table[i] + Format::kOffset;
  }
};

// Reads one group of a panel, a vector of columns at a time.
template <class Format>
struct PackedGroup : Format {
  const BlockLayout& layout;
  const std::byte *block, *header, *codes;
  int place;  // In its block.

  NPU_INLINE PackedGroup(const BlockLayout& layout, const std::byte* panel, uint64_t number)
      : layout(layout),
        block(panel + number / Format::kBlockGroups * layout.bytes),
        header(block + layout.scale_bytes),
        codes(header + Format::kHeaderBytes +
              number % Format::kBlockGroups * Format::kBits * kStepBytes),
        place(number % Format::kBlockGroups) {}

  NPU_INLINE Vec scale(int64_t column, int part) const {
    if constexpr (Format::kBlockGroups == 1) return block_scale(column);
    const int first = Format::kHasMinimum ? 2 : 0;  // Past the scale of the minimums.
    return block_scale(column) * header_byte(first + place * Format::kParts + part, column);
  }

  NPU_INLINE Vec minimum(int64_t column) const {
    if constexpr (Format::kHeader == Header::zero_point)
      return block_scale(column) * header_byte(0, column);
    return widen_float16(load<Halves>(header + column * 2)) * header_byte(10 + place, column);
  }

  // What each weight has besides its scaled level, if that has lost the offset.
  NPU_INLINE Vec shift(int64_t column) const {
    if constexpr (Format::kOffset == 0) return -minimum(column);
    return fma(scale(column, 0), splat(Format::kOffset), -minimum(column));
  }

  // The `index`th four levels, plus the offset, as each lane's bytes.
  NPU_INLINE Bits quad(int64_t column, int index) const {
    const std::byte* lanes = codes + column * 4;
    const auto step = [lanes](int number) { return load<Bits>(lanes + number * kStepBytes); };
    if constexpr (Format::kBits == 8) return step(index);
    const Bits low = step(index / 2) >> index % 2 * 4 & 0x0f0f0f0f;
    if constexpr (Format::kCodes == Codes::table) return look_up_bytes(layout.table, low);
    constexpr int kHighBits = Format::kBits - 4;
    if constexpr (kHighBits == 0) return low;
    const int bit = index * kHighBits % 8;
    const Bits high = step(4 + index * kHighBits / 8);
    const Bits moved = bit < 4 ? high << (4 - bit) : high >> (bit - 4);
    return low | (moved & 0x10101010u * ((1 << kHighBits) - 1));
  }

  // Moved into a float16, whose exponent has 8 more of bias, a level comes out divided by this.
  static constexpr float kFloatFactor = 256;

  NPU_INLINE Vec float_levels(int64_t column, int depth) const {
    return widen_float16(load_int8_as_halves(codes + depth * kPanel + column) << 7 & 0xbf80);
  }

 private:
  NPU_INLINE Vec block_scale(int64_t column) const {
    if (layout.scale == DType::float16) return widen_float16(load<Halves>(block + column * 2));
    if (layout.scale == DType::bfloat16) return load_bfloat16(block + column * 2);
    return load(block + column * 4);
  }

  NPU_INLINE Vec header_byte(int index, int64_t column) const {
    return to_floats(load_int8(header + index * kPanel + column));
  }
};

// The same values, worked out once for the many tiles that will read them. With an `Offset` of 0
// in place of the format's own, the levels are signed.
template <class RowInputs, int Offset, int Parts, bool HasMinimum>
struct alignas(kCacheLine) UnpackedGroup {
  using Inputs = RowInputs;
  static constexpr int kOffset = Offset, kParts = Parts;
  static constexpr bool kHasMinimum = HasMinimum;

  uint32_t quads[kGroup / 4][kPanel];
  float scales[Parts + HasMinimum][kPanel];  // The shifts come last.

  NPU_INLINE void set(const auto& packed) {
    typedef uint8_t Bytes __attribute__((vector_size(sizeof(Bits))));
    NPU_UNROLL for (int64_t column = 0; column < kPanel; column += kLanes) {
      Bits levels[kGroup / 4];
      Vec factors[Parts + HasMinimum];
      NPU_UNROLL for (int i = 0; i < kGroup / 4; ++i)
        levels[i] = (Bits)((Bytes)packed.quad(column, i) - uint8_t(packed.kOffset - Offset));
      NPU_UNROLL for (int i = 0; i < Parts + HasMinimum; ++i)
        factors[i] = i < Parts ? packed.scale(column, i) : packed.shift(column);
      // Only now, since the compiler must assume that a store changes what was packed.
      NPU_UNROLL for (int i = 0; i < kGroup / 4; ++i)
        store(&quads[i][column], levels[i]);
      NPU_UNROLL for (int i = 0; i < Parts + HasMinimum; ++i)
        store(&scales[i][column], factors[i]);
    }
  }

  NPU_INLINE Bits quad(int64_t column, int index) const {
    return load<Bits>(at(quads[index], column));
  }
  NPU_INLINE Vec scale(int64_t column, int part) const { return load(at(scales[part], column)); }
  NPU_INLINE Vec shift(int64_t column) const { return load(at(scales[Parts], column)); }

 private:
  // As one base and a constant, or GCC spends a register on each offset.
  NPU_INLINE const std::byte* at(const void* row, int64_t column) const {
    const auto* self = reinterpret_cast<const std::byte*>(this);
    return self + column * 4 + (static_cast<const std::byte*>(row) - self);
  }
};

// For FP8: a group of a float32 panel.
struct alignas(kCacheLine) WidenedGroup {
  float weights[kGroup][kPanel];

  NPU_INLINE void set(const auto& packed) {
    NPU_UNROLL for (int64_t column = 0; column < kPanel; column += kLanes) {
      const Vec scale = packed.scale(column, 0) * packed.kFloatFactor;
      for (int depth = 0; depth < kGroup; ++depth)
        store(&weights[depth][column], packed.float_levels(column, depth) * scale);
    }
  }
};

template <class Format>
using Unpacked = std::conditional_t<
    Format::kCodes == Codes::e4m3, WidenedGroup,
    UnpackedGroup<typename Format::Inputs, Format::kOffset, Format::kParts, Format::kHasMinimum>>;

}  // namespace npu::NPU_ISA

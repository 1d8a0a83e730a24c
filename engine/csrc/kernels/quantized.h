// The quantized formats of matrix products, whose weights are `scale · level - minimum`.
//
// npu_engine/device/formats.py defines a block's fields. In a panel each field holds all the
// columns, side by side, so that one load serves a vector of them.
#pragma once

#include "kernels/tile.h"
#include "operands.h"

namespace npu::NPU_ISA {

// A lane of each of a panel's columns.
constexpr int kStepBytes = kPanel * 4;

// One group of a row's inputs, rounded to int8.
//
// The products take unsigned weights, so a level is stored plus an offset. A sum cancels that by
// starting at -offset times the inputs' sum.
template <bool Small>
struct QuantizedInputs {
  using Product = std::conditional_t<Small, SmallProduct, ByteProduct>;
  using Start = decltype(Product::start(0, 0));
  struct ForBytes {
    Start at_128;
  };
  struct ForSmall {
    Start at_8, at_16, half_at_32[2];
    float sum;  // Of the rounded inputs, which a minimum multiplies.
  };

  typename Product::Input values[kGroup];
  float scale;
  std::conditional_t<Small, ForSmall, ForBytes> totals;

  template <int Offset>
  NPU_INLINE Start start(int half) const {
    if constexpr (Offset == 128)
      return totals.at_128;
    else if constexpr (Offset == 32)
      return totals.half_at_32[half];
    else
      return Offset == 16 ? totals.at_16 : Offset == 8 ? totals.at_8 : 0;
  }

  NPU_INLINE void set(const Vec (&group)[kGroup / kLanes]) {
    // Compared as integers, a NaN is the largest, and so it reaches the scale.
    const auto larger = [](Vec a, Vec b) { return (Vec)max((Ints)a, (Ints)b); };
    Vec peaks = abs(group[0]);
    NPU_UNROLL for (int i = 1; i < kGroup / kLanes; ++i)
      peaks = larger(peaks, abs(group[i]));
    const float peak = max(1e-30f, reduce(peaks, larger));
    scale = peak * (1.f / 127);
    Ints halves[2] = {};
    NPU_UNROLL for (int i = 0; i < kGroup / kLanes; ++i) {
      const Ints levels = round_to_int8(group[i] * (127 / peak));
      Product::store_inputs(values + i * kLanes, levels);
      halves[i * kLanes / (kGroup / 2)] += levels;
    }
    if constexpr (Small)
      set_small_totals(halves);
    else
      totals.at_128 = Product::start(-128 * sum_lanes(halves[0] + halves[1]), 0);
  }

 private:
  NPU_INLINE void set_small_totals(const Ints (&halves)[2]) {
    int first = 0, second = 0;  // Of each four inputs: the first two, and the last two.
    NPU_UNROLL for (int half = 0; half < 2; ++half) {
      const int both = sum_lanes(halves[half] << (lane_numbers() & 2) * 8);
      const int low = static_cast<int16_t>(both), high = (both - low) >> 16;
      totals.half_at_32[half] = Product::start(-32 * low, -32 * high);
      first += low;
      second += high;
    }
    totals.at_8 = Product::start(-8 * first, -8 * second);
    totals.at_16 = Product::start(-16 * first, -16 * second);
    totals.sum = scale * (first + second);
  }
};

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

  using Inputs =
      std::conditional_t<Kind == Codes::e4m3, FloatInputs<Float32>, QuantizedInputs<(Reach < 128)>>;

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

// Reads one block of a panel, a vector of columns at a time.
template <class Format>
struct Block {
  const BlockLayout& layout;
  const std::byte *start, *header, *codes;

  NPU_INLINE Block(const BlockLayout& layout, const std::byte* start)
      : layout(layout),
        start(start),
        header(start + layout.scale_bytes),
        codes(header + Format::kHeaderBytes) {}

  NPU_INLINE Vec block_scale(int column) const {
    if (layout.scale == DType::float16) return widen_float16(load<Halves>(start + column * 2));
    if (layout.scale == DType::bfloat16) return load_bfloat16(start + column * 2);
    return load(start + column * 4);
  }

  NPU_INLINE Vec scale(Vec of_block, int column, int group, int part) const {
    if constexpr (Format::kBlockGroups == 1) return of_block;
    const int first = Format::kHasMinimum ? 2 : 0;  // Past the scale of the minimums.
    return of_block * header_byte(first + group * Format::kParts + part, column);
  }

  NPU_INLINE Vec minimum(Vec of_block, int column, int group) const {
    if constexpr (Format::kHeader == Header::zero_point) return of_block * header_byte(0, column);
    return widen_float16(load<Halves>(header + column * 2)) * header_byte(10 + group, column);
  }

  // A group's `index`th four levels, plus the offset, as each lane's bytes.
  NPU_INLINE Bits quad(int column, int group, int index) const {
    const std::byte* lanes = codes + group * Format::kBits * kStepBytes + column * 4;
    const auto step = [lanes](int number) { return load<Bits>(lanes + number * kStepBytes); };
    if constexpr (Format::kBits == 8) return step(index);
    const Bits low = step(index / 2) >> index % 2 * 4 & 0x0f0f0f0f;
    if constexpr (Format::kCodes == Codes::table) return look_up_bytes(layout.table, low);
    constexpr int kHighBits = Format::kBits - 4;
    if constexpr (kHighBits == 0) return low;
    const int place = index * kHighBits % 8;
    const Bits high = step(4 + index * kHighBits / 8);
    const Bits moved = place < 4 ? high << (4 - place) : high >> (place - 4);
    return low | (moved & 0x10101010u * ((1 << kHighBits) - 1));
  }

  // Moved into a float16, whose exponent has 8 more of bias, a level comes out divided by this.
  static constexpr float kFloatFactor = 256;

  NPU_INLINE Vec float_levels(int column, int depth) const {
    return widen_float16(load_int8_as_halves(codes + depth * kPanel + column) << 7 & 0xbf80);
  }

 private:
  NPU_INLINE Vec header_byte(int index, int column) const {
    return __builtin_convertvector(load_int8(header + index * kPanel + column), Vec);
  }
};

}  // namespace npu::NPU_ISA

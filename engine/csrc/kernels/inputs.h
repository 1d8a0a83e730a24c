// One group of a row's inputs, rounded to int8 for a product with quantized weights. `narrow`, in
// npu_engine/device/quantized.py, defines the rounding.
//
// The products take unsigned weights, so a level is stored plus an offset. A sum cancels that by
// starting at -offset times the inputs' sum.
#pragma once

#include "kernels/formats.h"

namespace npu::NPU_ISA {

constexpr int kGroupVectors = kGroup / kLanes, kHalfVectors = kGroupVectors / 2;

// Of each four levels, the sum of the first two and the sum of the last two.
struct PairSums {
  int first, second;

  NPU_INLINE explicit PairSums(Ints levels) {
    const int both = sum_lanes(levels << (lane_numbers() & 2) * 8);
    first = static_cast<int16_t>(both);
    second = (both - first) >> 16;
  }
};

// With one scale, which takes the largest to 127. Gives the sum of each half's levels, by lane.
template <class Product>
NPU_INLINE void round_group(const Vec (&group)[kGroupVectors], typename Product::Input* values,
                            float& scale, Ints (&halves)[2]) {
  Vec peaks = abs(group[0]);
  NPU_UNROLL for (int i = 1; i < kGroupVectors; ++i)
    peaks = larger(peaks, abs(group[i]));
  const float peak = max(1e-30f, reduce(peaks, larger));
  scale = peak * (1.f / 127);
  NPU_UNROLL for (int i = 0; i < kGroupVectors; ++i) {
    const Ints levels = round_to_int8(group[i] * (127 / peak));
    Product::store_inputs(values + i * kLanes, levels);
    halves[i / kHalfVectors] += levels;
  }
}

// For weights of up to six bits.
struct SmallInputs {
  using Product = SmallProduct;
  using Start = decltype(Product::start(0, 0));

  Product::Input values[kGroup];
  float scale;
  float sum;  // Of the rounded inputs, which a minimum multiplies.
  Start at_8, at_16, half_at_32[2];

  template <int Offset>
  NPU_INLINE Start start(int half) const {
    return Offset == 32 ? half_at_32[half] : Offset == 16 ? at_16 : Offset == 8 ? at_8 : 0;
  }

  NPU_INLINE void set(const Vec (&group)[kGroupVectors]) {
    Ints halves[2] = {};
    round_group<Product>(group, values, scale, halves);
    int first = 0, second = 0;
    NPU_UNROLL for (int half = 0; half < 2; ++half) {
      const PairSums sums(halves[half]);
      half_at_32[half] = Product::start(-32 * sums.first, -32 * sums.second);
      first += sums.first;
      second += sums.second;
    }
    at_8 = Product::start(-8 * first, -8 * second);
    at_16 = Product::start(-16 * first, -16 * second);
    sum = scale * (first + second);
  }
};

#ifndef NPU_SHORT_SUMS

// For weights that fill a byte.
struct ByteInputs {
  using Product = ByteProduct;

  Product::Input values[kGroup];
  float scale;
  decltype(Product::start(0, 0)) at_128;

  template <int Offset>
  NPU_INLINE auto start(int /*half*/) const {
    return at_128;
  }

  NPU_INLINE void set(const Vec (&group)[kGroupVectors]) {
    Ints halves[2] = {};
    round_group<Product>(group, values, scale, halves);
    at_128 = Product::start(-128 * sum_lanes(halves[0] + halves[1]), 0);
  }
};

#else

// For weights that fill a byte, whose products must be summed in 16 bits.
//
// A set is the eight inputs that share such a sum: in half a group, the first or the last two of
// each four. Each set is scaled so that no weights can overflow it: a pair of levels adds up to at
// most 128, and all their magnitudes to at most 255. Its own scale costs nothing, since the
// instruction that widens the sums multiplies them too, and it spares other sets an outlier.
struct ByteInputs {
  using Product = SmallProduct;

  Product::Input values[kGroup];
  float scale;
  int32_t half_at_128[2];
  uint32_t steps[2];  // Each set's scale, as a multiple of the group's, in 16 bits.

  template <int Offset>
  NPU_INLINE int32_t start(int half) const {
    return half_at_128[half];
  }

  NPU_INLINE void set(const Vec (&group)[kGroupVectors]) {
    const Vec ranges[] = {range_of_sets(group), range_of_sets(group + kHalfVectors)};
    const Vec widest = larger(ranges[0], ranges[1]);
    const Vec unit = max(splat(1e-24f), larger(widest, swap_lanes<2>(widest))) * 0x1p-13f;
    scale = unit[0] * (1.f / 127);
    NPU_UNROLL for (int half = 0; half < 2; ++half) {
      const Vec rounded = ranges[half] / unit + kRounder;
      const Vec inverse = 127 / (unit * (rounded - (kRounder - 1)));
      const Bits whole = ((Bits)rounded + 1) & 0xffff;
      steps[half] = whole[0] | whole[2] << 16;
      Ints total{};
      NPU_UNROLL for (int i = half * kHalfVectors; i < (half + 1) * kHalfVectors; ++i) {
        const Ints levels = round_to_int8(group[i] * inverse);
        Product::store_inputs(values + i * kLanes, levels);
        total += levels;
      }
      const PairSums sums(total);
      half_at_128[half] = Product::start(-128 * sums.first, -128 * sums.second);
    }
  }

 private:
  // For each lane, what its set may take to 127. Rounding then adds up to a half to each level.
  NPU_INLINE static Vec range_of_sets(const Vec* half) {
    Vec peak{}, mass{};
    NPU_UNROLL for (int i = 0; i < kHalfVectors; ++i) {
      const Vec own = half[i], partner = swap_lanes<1>(own);
      peak = larger(peak, larger(larger(abs(own), abs(partner)), abs(own + partner)));
      mass += abs(own) + abs(partner);
    }
    const auto add = [](Vec a, Vec b) NPU_ALWAYS { return a + b; };
    return larger(fold<4>(peak, larger), fold<4>(mass, add) * (127.f / 251));
  }
};

#endif

}  // namespace npu::NPU_ISA

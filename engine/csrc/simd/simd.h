// The vector layer that every kernel is written on. An instruction set's header provides:
//
//   kTileRows       rows of a matrix product whose sums fit in registers, two vectors to a row
//   fma, any        multiply-add; whether a comparison held in some lane
//   *_pairs         each lane's two bfloat16 weights times two inputs, added to a float32 sum
//   *_quads         each lane's four unsigned bytes times four signed inputs, added exactly
//   look_up_bytes   a 16-entry table applied to every byte
//
// The compiler may not fuse or reorder arithmetic (-ffp-contract=off), so a value is computed the
// same way in every instantiation of a kernel.
#pragma once

#include <utility>

#if NPU_LANES == 16
#include "simd/avx512.h"
#elif NPU_LANES == 8
#include "simd/avx2.h"
#else
#include "simd/portable.h"
#endif

namespace npu::NPU_ISA {

constexpr float kInfinity = __builtin_inff();

template <class T>
NPU_INLINE constexpr T max(T a, T b) { return a > b ? a : b; }
template <class T>
NPU_INLINE constexpr T min(T a, T b) { return a < b ? a : b; }

NPU_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
NPU_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

NPU_INLINE Vec abs(Vec x) { return (Vec)((Bits)x & 0x7fffffff); }

template <int Distance, class V, int... Lane>
NPU_INLINE V swap_lanes(V value, std::integer_sequence<int, Lane...>) {
  return __builtin_shufflevector(value, value, (Lane ^ Distance)...);
}

// Combines all lanes, in a fixed order.
template <int Distance = kLanes / 2, class V, class Combine>
NPU_INLINE auto reduce(V value, Combine combine) {
  value = combine(value, swap_lanes<Distance>(value, std::make_integer_sequence<int, kLanes>()));
  if constexpr (Distance == 1) return +value[0];
  else return reduce<Distance / 2>(value, combine);
}

template <class V>
NPU_INLINE auto sum_lanes(V value) { return reduce(value, [](V a, V b) { return a + b; }); }
NPU_INLINE float max_lanes(Vec value) { return reduce(value, [](Vec a, Vec b) { return max(a, b); }); }

// Adding this pushes a float's fraction out, and leaves the nearest integer in its low bits.
constexpr float kRounder = 0x1.8p23f;

NPU_INLINE Ints round_to_int(Vec x) { return (Ints)(x + kRounder) - (Ints)splat(kRounder); }

// e^x within 2 ulp; exactly 1 at 0, and exactly 0 below -87.
NPU_INLINE Vec exp(Vec x) {
  const Vec bounded = min(splat(88), x);
  const Vec shifted = fma(bounded, splat(1.44269504f), splat(kRounder));
  const Vec n = shifted - kRounder;
  // x - n ln 2, with ln 2 in two parts so that the first product is exact.
  const Vec r = fma(n, splat(-1.42860677e-6f), fma(n, splat(-0.693145752f), bounded));
  Vec series = splat(1.f / 720);
  constexpr float kTaylor[] = {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f};
  NPU_UNROLL for (float term : kTaylor) series = fma(series, r, splat(term));
  const Vec power_of_two = (Vec)(((Bits)shifted << 23) + 0x3f800000);
  return x < -87 ? Vec{} : series * power_of_two;
}

NPU_INLINE Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }

// Abramowitz and Stegun 7.1.26, within 1.5e-7.
NPU_INLINE Vec erf(Vec x) {
  const Vec t = 1 / fma(abs(x), splat(0.3275911f), splat(1));
  Vec series = splat(1.061405429f);
  constexpr float kTerms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
  NPU_UNROLL for (float term : kTerms) series = fma(series, t, splat(term));
  const Vec magnitude = 1 - series * t * exp(-x * x);
  return x < 0 ? -magnitude : magnitude;
}

}  // namespace npu::NPU_ISA

// The vector layer that every kernel is written on. An instruction set is a header from each of
// three folders, as kernels.cmake combines them:
//
//   registers/  kTileRows      rows of a product whose sums fit in registers, two vectors to a row
//               fma, any       multiply-add; whether a comparison held in some lane
//               add_product    multiply-add onto one of a tile's sums
//               widen_float16, load_int8*, store_int8   conversions
//               look_up_bytes  a 16-entry table applied to every byte
//   bytes/      ByteProduct    each lane's four unsigned bytes times four signed inputs, added
//                              exactly. A sum begins at `start`, given as the shares of the first
//                              two bytes and the last two
//               SmallProduct   the same for bytes below 128, if each share ends within 16 bits
//   pairs/      PairProduct    each lane's two bfloat16 weights times two inputs, added to a
//                              float32 sum, in one pass or two
//
// The compiler may not fuse or reorder arithmetic (-ffp-contract=off), so a value is computed the
// same way in every instantiation of a kernel.
#pragma once

#include NPU_REGISTERS
// These two build on it.
#include NPU_BYTES
#include NPU_PAIRS

namespace npu::NPU_ISA {

constexpr float kInfinity = __builtin_inff();

template <class T>
NPU_INLINE constexpr T max(T a, T b) {
  return a > b ? a : b;
}
template <class T>
NPU_INLINE constexpr T min(T a, T b) {
  return a < b ? a : b;
}

NPU_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
NPU_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

NPU_INLINE Vec abs(Vec x) { return (Vec)((Bits)x & 0x7fffffff); }

// Of two magnitudes. Compared as integers, a NaN is the largest, and so it reaches a scale.
constexpr auto larger = [](Vec a, Vec b) NPU_ALWAYS { return (Vec)max((Ints)a, (Ints)b); };

template <int Distance, class V, int... Lane>
NPU_INLINE V swap_lanes(V value, std::integer_sequence<int, Lane...>) {
  return __builtin_shufflevector(value, value, (Lane ^ Distance)...);
}

// Each lane trades places with the one at that distance.
template <int Distance, class V>
NPU_INLINE V swap_lanes(V value) {
  return swap_lanes<Distance>(value, std::make_integer_sequence<int, kLanes>());
}

// Combines the lanes that lie a multiple of `Stride` apart, in a fixed order. Each gets the result.
template <int Stride, int Distance = kLanes / 2, class V, class Combine>
NPU_INLINE V fold(V value, Combine combine) {
  if constexpr (Distance < Stride)
    return value;
  else
    return fold<Stride, Distance / 2>(combine(value, swap_lanes<Distance>(value)), combine);
}

template <class V, class Combine>
NPU_INLINE auto reduce(V value, Combine combine) {
  return +fold<1>(value, combine)[0];
}

template <class V>
NPU_INLINE auto sum_lanes(V value) {
  return reduce(value, [](V a, V b) { return a + b; });
}
NPU_INLINE float max_lanes(Vec value) {
  return reduce(value, [](Vec a, Vec b) { return max(a, b); });
}

// Adding this pushes a float's fraction out, and leaves the nearest integer in its low bits.
constexpr float kRounder = 0x1.8p23f;

// Even a NaN comes out within a byte's range, so that sums of the results cannot overflow.
NPU_INLINE Ints round_to_int8(Vec x) { return (Ints)((Bits)(x + kRounder) << 24) >> 24; }

constexpr float kLog2E = 1.44269504f;

// 2^x for x below 127.5: exactly 1 at 0, and exactly 0 below -126.5. The series is good to 2e-7
// at degree 6, and at degree 4 to 6e-5, which is finer than bfloat16.
template <int Degree = 6>
NPU_INLINE Vec exp2(Vec x) {
  constexpr float kTaylor[] = {1.f,           0.693147181f,  0.240226507f, 0.0555041087f,
                               0.0096181291f, 0.0013333558f, 0.0001540353f};
  const Vec bounded = max(splat(-127), x);
  const Vec shifted = bounded + (kRounder + 127);  // Its low bits are now a float's exponent field.
  const Vec fraction = bounded - (shifted - (kRounder + 127));
  Vec series = splat(kTaylor[Degree]);
  NPU_UNROLL for (int i = Degree - 1; i >= 0; --i)
    series = fma(series, fraction, splat(kTaylor[i]));
  return series * (Vec)((Bits)shifted << 23);
}

NPU_INLINE Vec exp(Vec x) { return exp2(min(splat(127), x * kLog2E)); }

NPU_INLINE Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }

// Squeezes x into (-cap, cap): cap · tanh(x / cap).
NPU_INLINE Vec softcap(Vec x, float cap) { return cap * (2 * sigmoid(x * (2 / cap)) - 1); }

// x · Φ(x), within 6e-7. The series is a minimax fit of log2 Φ(-a), which is nearly a parabola.
NPU_INLINE Vec gelu(Vec x) {
  constexpr float kTerms[] = {0.00719430468f, -0.05213151f, -0.459620199f, -1.15098223f,
                              -1.0000051f};
  const Vec a = abs(x);
  Vec series = splat(-0.00048761519f);
  NPU_UNROLL for (float term : kTerms)
    series = fma(series, a, splat(term));
  return fma(-a, exp2(series), max(x, Vec{}));
}

}  // namespace npu::NPU_ISA

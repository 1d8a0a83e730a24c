// The number formats of matrix products.
//
// Weights lie in lanes of four bytes. A lane belongs to one output column and holds `kLaneDepth`
// consecutive weights of it, so one vector load feeds `kLanes` columns. Inputs are narrowed to
// match, `kGroup` at a time; the quantized formats have one scale for each group on both sides.
#pragma once

#include "simd/simd.h"

namespace npu::NPU_ISA {

constexpr int kGroup = 32;

struct Float32 {
  static constexpr int kLaneDepth = 1;
  using Stored = float;
  using Input = float;
  using Weights = Vec;

  NPU_INLINE static void narrow(Input* to, Vec value) { store(to, value); }
  NPU_INLINE static void store_weights(Stored* to, Vec value) { store(to, value); }
  // The lanes, with `value` as each one's weight at `depth`.
  NPU_INLINE static Bits place(Bits /*lanes*/, int /*depth*/, Vec value) { return (Bits)value; }
  NPU_INLINE static Weights unpack(Bits lanes) { return (Vec)lanes; }
  NPU_INLINE static Vec dot(Vec sum, Weights weights, const Input* inputs) {
    return fma(weights, splat(*inputs), sum);
  }
};

struct BFloat16 {
  static constexpr int kLaneDepth = 2;
  using Stored = uint16_t;
  using Input = PairInput;
  using Weights = Pairs;

  NPU_INLINE static void narrow(Input* to, Vec value) { store_pair_inputs(to, value); }
  NPU_INLINE static void store_weights(Stored* to, Vec value) {
    store(to, __builtin_convertvector(round_to_bfloat16(value) >> 16, Halves));
  }
  NPU_INLINE static Bits place(Bits lanes, int depth, Vec value) {
    const Bits upper = round_to_bfloat16(value);
    return depth ? upper | (lanes & 0xffff) : upper >> 16 | (lanes & 0xffff0000);
  }
  NPU_INLINE static Weights unpack(Bits lanes) { return unpack_pairs(lanes); }
  NPU_INLINE static Vec dot(Vec sum, Weights weights, const Input* inputs) {
    return dot_pairs(sum, weights, inputs);
  }
};

// The dot product wants one side unsigned, so quantized weights are stored plus this.
constexpr int kWeightOffset = 128;

struct Int8 {
  static constexpr int kLaneDepth = 4;

  // The `quad`th four weights of each lane, as bytes.
  NPU_INLINE static Bits bytes(Bits lanes, int /*quad*/) { return lanes; }
};

// A nibble selects one of 16 int8 levels. Low nibbles hold a lane's first four weights.
struct Int4 {
  static constexpr int kLaneDepth = 8;
  // INT4_LEVELS of npu_engine/device/formats.py, plus kWeightOffset.
  static constexpr uint8_t kLevels[16] = {1,   24,  52,  72,  87,  99,  109, 119,
                                          128, 137, 146, 157, 169, 183, 201, 227};

  NPU_INLINE static Bits bytes(Bits lanes, int quad) {
    return look_up_bytes(kLevels, lanes >> 4 * quad & 0x0f0f0f0f);
  }
};

// One group of a row's inputs, for a float format.
template <class Format>
struct FloatInputs {
  typename Format::Input values[kGroup];

  NPU_INLINE void set(const Vec (&group)[kGroup / kLanes]) {
    NPU_UNROLL for (int i = 0; i < kGroup / kLanes; ++i)
      Format::narrow(values + i * kLanes, group[i]);
  }
};

// One group of a row's inputs, for Int8 and Int4 alike.
struct QuantizedInputs {
  QuadInput values[kGroup];
  float scale;
  std::remove_cvref_t<decltype(QuadSum{}[0])>
      start;  // Where a sum starts, to cancel kWeightOffset.

  NPU_INLINE void set(const Vec (&group)[kGroup / kLanes]) {
    // Compared as integers, a NaN is the largest, and so it reaches the scale.
    const auto larger = [](Vec a, Vec b) { return (Vec)max((Ints)a, (Ints)b); };
    Vec peaks = abs(group[0]);
    NPU_UNROLL for (int i = 1; i < kGroup / kLanes; ++i)
      peaks = larger(peaks, abs(group[i]));
    const float peak = max(1e-30f, reduce(peaks, larger));
    Ints total{};
    NPU_UNROLL for (int i = 0; i < kGroup / kLanes; ++i) {
      const Ints levels = round_to_int8(group[i] * (127 / peak));
      store_quad_inputs(values + i * kLanes, levels);
      total += levels;
    }
    scale = peak * (1.f / 127);
    start = -kWeightOffset * sum_lanes(total);
  }
};

template <class Format>
constexpr bool kQuantized = Format::kLaneDepth >= 4;

template <class Format>
using InputsFor = std::conditional_t<kQuantized<Format>, QuantizedInputs, FloatInputs<Format>>;

}  // namespace npu::NPU_ISA

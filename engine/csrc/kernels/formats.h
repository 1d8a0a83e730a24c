// The float formats of matrix products. quantized.h has the others.
//
// Weights lie in lanes of four bytes. A lane belongs to one output column and holds `kLaneDepth`
// consecutive weights of it, so one vector load feeds `kLanes` columns. Inputs are narrowed to
// match, `kGroup` at a time.
#pragma once

#include "simd/simd.h"

namespace npu::NPU_ISA {

constexpr int kGroup = 32;

template <class Format>
struct FloatInputs;

struct Float32 {
  static constexpr int kLaneDepth = 1;
  using Stored = float;
  using Input = float;
  using Inputs = FloatInputs<Float32>;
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
  using Inputs = FloatInputs<BFloat16>;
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

// One group of a row's inputs, for a float format.
template <class Format>
struct FloatInputs {
  typename Format::Input values[kGroup];

  NPU_INLINE void set(const Vec (&group)[kGroup / kLanes]) {
    NPU_UNROLL for (int i = 0; i < kGroup / kLanes; ++i)
      Format::narrow(values + i * kLanes, group[i]);
  }
};

}  // namespace npu::NPU_ISA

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

// A lane's weights are read and multiplied in `kPasses` passes.
struct FloatProduct {
  using Input = float;

  NPU_INLINE static void narrow(Input* to, Vec value) { store(to, value); }
  NPU_INLINE static Vec dot(Vec sum, Vec weights, const Input* input) {
    return add_product(sum, weights, splat(*input));
  }
};

struct Float32 : FloatProduct {
  static constexpr int kLaneDepth = 1, kPasses = 1, kColumnBytes = 4;
  using Stored = float;
  using Inputs = FloatInputs<Float32>;

  NPU_INLINE static void store_weights(Stored* to, Vec value) { store(to, value); }
  // The lanes, with `value` as each one's weight at `depth`.
  NPU_INLINE static Bits place(Bits /*lanes*/, int /*depth*/, Vec value) { return (Bits)value; }
  NPU_INLINE static Vec weights(const std::byte* lanes, int /*pass*/) { return load(lanes); }
};

struct BFloat16 : PairProduct {
  static constexpr int kLaneDepth = 2, kColumnBytes = 4;
  using Stored = uint16_t;
  using Inputs = FloatInputs<BFloat16>;

  NPU_INLINE static void store_weights(Stored* to, Vec value) {
    store(to, __builtin_convertvector(round_to_bfloat16(value) >> 16, Halves));
  }
  NPU_INLINE static Bits place(Bits lanes, int depth, Vec value) {
    const Bits upper = round_to_bfloat16(value);
    return depth ? upper | (lanes & 0xffff) : upper >> 16 | (lanes & 0xffff0000);
  }
  NPU_INLINE static Vec weights(const std::byte* lanes, int pass) {
    return unpack(load<Bits>(lanes), pass);
  }
};

// Whether Intel's matrix unit takes all of a format's products.
template <class Format>
#ifdef NPU_AMX
constexpr bool kOnAmx = std::is_same_v<Format, BFloat16>;
#else
constexpr bool kOnAmx = false;
#endif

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

// Byte products in float32, which holds a group's sum exactly: it stays below 2^24.
#pragma once

namespace npu::NPU_ISA {

struct ByteProduct {
  using Input = float;
  using Sum = Vec;
  struct Weights {
    Vec bytes[4];
  };

  NPU_INLINE static void store_inputs(Input* to, Ints value) { store(to, to_floats(value)); }
  NPU_INLINE static float start(int first, int second) { return first + second; }
  NPU_INLINE static Weights unpack(Bits packed) {
    Weights weights;
    NPU_UNROLL for (int i = 0; i < 4; ++i)
      weights.bytes[i] = to_floats((Ints)(packed >> 8 * i & 0xff));
    return weights;
  }
  template <int Quad>
  NPU_INLINE static Sum dot(Sum sum, const Weights& weights, const Input* inputs) {
    NPU_UNROLL for (int i = 0; i < 4; ++i)
      sum = fma(weights.bytes[i], splat(inputs[4 * Quad + i]), sum);
    return sum;
  }
  NPU_INLINE static Vec total(Sum sum) { return sum; }
};

using SmallProduct = ByteProduct;

}  // namespace npu::NPU_ISA

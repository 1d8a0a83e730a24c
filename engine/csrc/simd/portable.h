// 128-bit vectors with no intrinsics: NEON on Arm, SSE2 on x86. simd.h lists what is provided.
#pragma once

#include "simd/widened_pairs.h"

namespace npu::portable {

constexpr int kTileRows = 4;

NPU_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(__aarch64__)
  NPU_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  }
  return c;
#else
  return a * b + c;
#endif
}

NPU_INLINE bool any(Ints mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }

NPU_INLINE Vec widen_float16(Halves halves) {
  const Bits bits = __builtin_convertvector(halves, Bits), magnitude = (bits & 0x7fff) << 13;
  const Bits finite = (Bits)((Vec)magnitude * 0x1p112f);  // This also normalizes subnormals.
  return (Vec)((magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : finite) | (bits & 0x8000) << 16);
}

typedef int8_t Int8s __attribute__((vector_size(kLanes)));

NPU_INLINE Ints load_int8(const void* from) {
  return __builtin_convertvector(load<Int8s>(from), Ints);
}
NPU_INLINE Halves load_int8_as_halves(const void* from) {
  return __builtin_convertvector(load<Int8s>(from), Halves);
}

// A group's sum of byte products stays below 2^24, so float32 holds it exactly.
struct ByteProduct {
  using Input = float;
  using Sum = Vec;
  struct Weights {
    Vec bytes[4];
  };

  NPU_INLINE static void store_inputs(Input* to, Ints value) {
    store(to, __builtin_convertvector(value, Vec));
  }
  NPU_INLINE static float start(int first, int second) { return first + second; }
  NPU_INLINE static Weights unpack(Bits packed) {
    Weights weights;
    NPU_UNROLL for (int i = 0; i < 4; ++i) {
      weights.bytes[i] = __builtin_convertvector((Ints)(packed >> 8 * i & 0xff), Vec);
    }
    return weights;
  }
  NPU_INLINE static Sum dot(Sum sum, const Weights& weights, const Input* inputs) {
    NPU_UNROLL for (int i = 0; i < 4; ++i)
      sum = fma(weights.bytes[i], splat(inputs[i]), sum);
    return sum;
  }
  NPU_INLINE static Vec total(Sum sum) { return sum; }
};

using SmallProduct = ByteProduct;

NPU_INLINE Bits look_up_bytes(const uint8_t (&table)[16], Bits indices) {
  uint8_t bytes[sizeof indices];
  store(bytes, indices);
  for (uint8_t& byte : bytes) byte = table[byte];
  return load<Bits>(bytes);
}

}  // namespace npu::portable

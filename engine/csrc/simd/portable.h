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

// A group's sum of byte products stays below 2^24, so float32 holds it exactly.
using QuadInput = float;
using QuadSum = Vec;

struct Quads {
  Vec bytes[4];
};

NPU_INLINE void store_quad_inputs(QuadInput* to, Ints value) {
  store(to, __builtin_convertvector(value, Vec));
}

NPU_INLINE Quads unpack_quads(Bits packed) {
  Quads quads;
  NPU_UNROLL for (int i = 0; i < 4; ++i) {
    quads.bytes[i] = __builtin_convertvector((Ints)(packed >> 8 * i & 0xff), Vec);
  }
  return quads;
}

NPU_INLINE QuadSum dot_quads(QuadSum sum, const Quads& weights, const QuadInput* inputs) {
  NPU_UNROLL for (int i = 0; i < 4; ++i)
    sum = fma(weights.bytes[i], splat(inputs[i]), sum);
  return sum;
}

NPU_INLINE Bits look_up_bytes(const uint8_t (&table)[16], Bits indices) {
  uint8_t bytes[sizeof indices];
  store(bytes, indices);
  for (uint8_t& byte : bytes) byte = table[byte];
  return load<Bits>(bytes);
}

}  // namespace npu::portable

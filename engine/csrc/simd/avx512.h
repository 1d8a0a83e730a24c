// AVX-512 with the BF16 and VNNI dot products. simd.h lists what an instruction set provides.
#pragma once

#include <immintrin.h>

#include "simd/vector.h"

namespace npu::avx512 {

constexpr int kTileRows = 8;

NPU_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
NPU_INLINE bool any(Ints mask) { return _mm512_movepi32_mask((__m512i)mask) != 0; }

using PairInput = uint16_t;
using Pairs = Bits;

NPU_INLINE void store_pair_inputs(PairInput* to, Vec value) {
  store(to, _mm512_cvtneps_pbh(value));
}

NPU_INLINE Pairs unpack_pairs(Bits packed) { return packed; }

// Assembly, because GCC 12 copies the accumulator around both intrinsics, halving their speed.
NPU_INLINE Vec dot_pairs(Vec sum, Pairs weights, const PairInput* inputs) {
  const Bits both = load<uint32_t>(inputs) + Bits{};
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(both));
  return sum;
}

using QuadInput = int8_t;
using Quads = Bits;
using QuadSum = Ints;

NPU_INLINE void store_quad_inputs(QuadInput* to, Ints value) {
  store(to, _mm512_maskz_cvtepi32_epi8(0xffff, (__m512i)value));
}

NPU_INLINE Quads unpack_quads(Bits packed) { return packed; }

NPU_INLINE QuadSum dot_quads(QuadSum sum, Quads weights, const QuadInput* inputs) {
  const Bits all = load<uint32_t>(inputs) + Bits{};
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(all));
  return sum;
}

NPU_INLINE Bits look_up_bytes(const uint8_t (&table)[16], Bits indices) {
  const __m512i repeated = _mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(table));
  return (Bits)_mm512_shuffle_epi8(repeated, (__m512i)indices);
}

}  // namespace npu::avx512

// AVX-512 without the dot products, as on Xeons before 2023. It is avx2.h at twice the width.
#pragma once

#include <immintrin.h>

#include "simd/widened_pairs.h"

namespace npu::avx512bw {

constexpr int kTileRows = 8;

NPU_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
NPU_INLINE bool any(Ints mask) { return _mm512_movepi32_mask((__m512i)mask) != 0; }

using QuadInput = int16_t;
using QuadSum = Ints;

struct Quads {
  __m512i even, odd;
};

NPU_INLINE void store_quad_inputs(QuadInput* to, Ints value) {
  const __m512i paired = _mm512_maskz_shuffle_epi32(0xffff, (__m512i)value, _MM_PERM_DBCA);
  store(to, __builtin_convertvector((Ints)paired, Halves));
}

NPU_INLINE Quads unpack_quads(Bits packed) {
  return {(__m512i)(packed & 0x00ff00ff), _mm512_srli_epi16((__m512i)packed, 8)};
}

NPU_INLINE QuadSum dot_quads(QuadSum sum, Quads weights, const QuadInput* inputs) {
  sum += (Ints)_mm512_madd_epi16(weights.even, _mm512_set1_epi32(load<int32_t>(inputs)));
  sum += (Ints)_mm512_madd_epi16(weights.odd, _mm512_set1_epi32(load<int32_t>(inputs + 2)));
  asm("" : "+v"(sum));
  return sum;
}

NPU_INLINE Bits look_up_bytes(const uint8_t (&table)[16], Bits indices) {
  const __m512i repeated = _mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(table));
  return (Bits)_mm512_shuffle_epi8(repeated, (__m512i)indices);
}

}  // namespace npu::avx512bw

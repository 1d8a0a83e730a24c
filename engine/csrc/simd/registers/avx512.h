// Thirty-two registers of 512 bits. Zeroing masks avoid GCC 12's warnings of undefined vectors.
#pragma once

#include <immintrin.h>

#include "simd/vector.h"

namespace npu::NPU_ISA {

constexpr int kRegisters = 32, kTileRows = 8;

NPU_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
NPU_INLINE Vec add_product(Vec sum, Vec a, Vec b) { return fma(a, b, sum); }
NPU_INLINE bool any(Ints mask) { return _mm512_movepi32_mask((__m512i)mask) != 0; }

NPU_INLINE Vec widen_float16(Halves halves) {
  return _mm512_maskz_cvtph_ps(0xffff, (__m256i)halves);
}
NPU_INLINE Ints load_int8(const void* from) {
  return (Ints)_mm512_maskz_cvtepi8_epi32(0xffff, load<__m128i>(from));
}
NPU_INLINE Halves load_int8_as_halves(const void* from) {
  return (Halves)_mm256_cvtepi8_epi16(load<__m128i>(from));
}
NPU_INLINE void store_int8(int8_t* to, Ints value) {
  store(to, _mm512_maskz_cvtepi32_epi8(0xffff, (__m512i)value));
}

NPU_INLINE Bits look_up_bytes(const uint8_t (&table)[16], Bits indices) {
  const __m512i repeated = _mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(table));
  return (Bits)_mm512_shuffle_epi8(repeated, (__m512i)indices);
}

}  // namespace npu::NPU_ISA

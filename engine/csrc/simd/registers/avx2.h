// Sixteen registers of 256 bits, with FMA and F16C.
#pragma once

#include <immintrin.h>

#include "simd/vector.h"

namespace npu::NPU_ISA {

constexpr int kRegisters = 16, kTileRows = 5;

NPU_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
// Assembly, since GCC would move a tile's sums from register to register, and spill some.
NPU_INLINE Vec add_product(Vec sum, Vec a, Vec b) {
  asm("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
NPU_INLINE bool any(Ints mask) { return _mm256_movemask_ps((Vec)mask) != 0; }

NPU_INLINE Vec widen_float16(Halves halves) { return _mm256_cvtph_ps((__m128i)halves); }
NPU_INLINE Ints load_int8(const void* from) {
  return (Ints)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
}
NPU_INLINE Halves load_int8_as_halves(const void* from) {
  return (Halves)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
}
NPU_INLINE void store_int8(int8_t* to, Ints value) {
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)value),
                                        _mm256_extracti128_si256((__m256i)value, 1));
  _mm_storeu_si64(to, _mm_packs_epi16(words, words));
}

NPU_INLINE Bits look_up_bytes(const uint8_t (&table)[16], Bits indices) {
  const __m256i repeated = _mm256_broadcastsi128_si256(load<__m128i>(table));
  return (Bits)_mm256_shuffle_epi8(repeated, (__m256i)indices);
}

}  // namespace npu::NPU_ISA

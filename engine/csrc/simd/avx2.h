// AVX2 with FMA. simd.h lists what an instruction set provides.
#pragma once

#include <immintrin.h>

#include "simd/widened_pairs.h"

namespace npu::avx2 {

constexpr int kTileRows = 4;

NPU_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
NPU_INLINE bool any(Ints mask) { return _mm256_movemask_ps((Vec)mask) != 0; }

// Bytes are widened to 16 bits, since the byte product (vpmaddubsw) saturates.
using QuadInput = int16_t;
using QuadSum = Ints;

struct Quads {
  __m256i even, odd;
};

// Each four inputs are stored as 0, 2, 1, 3, to line up with `even` and `odd`.
NPU_INLINE void store_quad_inputs(QuadInput* to, Ints value) {
  const Ints paired = (Ints)_mm256_shuffle_epi32((__m256i)value, 0b11'01'10'00);
  store(to, __builtin_convertvector(paired, Halves));
}

NPU_INLINE Quads unpack_quads(Bits packed) {
  return {(__m256i)(packed & 0x00ff00ff), _mm256_srli_epi16((__m256i)packed, 8)};
}

NPU_INLINE QuadSum dot_quads(QuadSum sum, Quads weights, const QuadInput* inputs) {
  sum += (Ints)_mm256_madd_epi16(weights.even, _mm256_set1_epi32(load<int32_t>(inputs)));
  sum += (Ints)_mm256_madd_epi16(weights.odd, _mm256_set1_epi32(load<int32_t>(inputs + 2)));
  // Or GCC puts off the additions, and spills every product until then.
  asm("" : "+x"(sum));
  return sum;
}

NPU_INLINE Bits look_up_bytes(const uint8_t (&table)[16], Bits indices) {
  const __m256i repeated = _mm256_broadcastsi128_si256(load<__m128i>(table));
  return (Bits)_mm256_shuffle_epi8(repeated, (__m256i)indices);
}

}  // namespace npu::avx2

// AVX2 with FMA and F16C. simd.h lists what an instruction set provides.
#pragma once

#include <immintrin.h>

#include "simd/widened_pairs.h"

namespace npu::avx2 {

constexpr int kTileRows = 4;

NPU_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
NPU_INLINE bool any(Ints mask) { return _mm256_movemask_ps((Vec)mask) != 0; }

NPU_INLINE Vec widen_float16(Halves halves) { return _mm256_cvtph_ps((__m128i)halves); }
NPU_INLINE Ints load_int8(const void* from) {
  return (Ints)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
}
NPU_INLINE Halves load_int8_as_halves(const void* from) {
  return (Halves)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
}

// Bytes are widened to 16 bits, since the byte product (vpmaddubsw) would saturate.
struct ByteProduct {
  using Input = int16_t;
  using Sum = Ints;
  struct Weights {
    __m256i even, odd;
  };

  // Each four inputs are stored as 0, 2, 1, 3, to line up with `even` and `odd`.
  NPU_INLINE static void store_inputs(Input* to, Ints value) {
    const Ints paired = (Ints)_mm256_shuffle_epi32((__m256i)value, 0b11'01'10'00);
    store(to, __builtin_convertvector(paired, Halves));
  }
  NPU_INLINE static int32_t start(int first, int second) { return first + second; }
  NPU_INLINE static Weights unpack(Bits packed) {
    return {(__m256i)(packed & 0x00ff00ff), _mm256_srli_epi16((__m256i)packed, 8)};
  }
  NPU_INLINE static Sum dot(Sum sum, Weights weights, const Input* inputs) {
    sum += (Ints)_mm256_madd_epi16(weights.even, _mm256_set1_epi32(load<int32_t>(inputs)));
    sum += (Ints)_mm256_madd_epi16(weights.odd, _mm256_set1_epi32(load<int32_t>(inputs + 2)));
    // Or GCC puts off the additions, and spills every product until then.
    asm("" : "+x"(sum));
    return sum;
  }
  NPU_INLINE static Vec total(Sum sum) { return __builtin_convertvector(sum, Vec); }
};

// Half the instructions: a lane is two 16-bit sums. They may wrap around, as long as each ends
// within range.
struct SmallProduct {
  using Input = int8_t;
  using Sum = Ints;
  using Weights = Bits;

  NPU_INLINE static void store_inputs(Input* to, Ints value) {
    const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)value),
                                          _mm256_extracti128_si256((__m256i)value, 1));
    _mm_storeu_si64(to, _mm_packs_epi16(words, words));
  }
  NPU_INLINE static int32_t start(int first, int second) { return (first & 0xffff) | second << 16; }
  NPU_INLINE static Weights unpack(Bits packed) { return packed; }
  NPU_INLINE static Sum dot(Sum sum, Weights weights, const Input* inputs) {
    const __m256i all = _mm256_set1_epi32(load<int32_t>(inputs));
    sum = (Ints)_mm256_add_epi16((__m256i)sum, _mm256_maddubs_epi16((__m256i)weights, all));
    asm("" : "+x"(sum));
    return sum;
  }
  NPU_INLINE static Vec total(Sum sum) {
    return _mm256_cvtepi32_ps(_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1)));
  }
};

NPU_INLINE Bits look_up_bytes(const uint8_t (&table)[16], Bits indices) {
  const __m256i repeated = _mm256_broadcastsi128_si256(load<__m128i>(table));
  return (Bits)_mm256_shuffle_epi8(repeated, (__m256i)indices);
}

}  // namespace npu::avx2

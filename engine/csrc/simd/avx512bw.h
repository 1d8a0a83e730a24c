// AVX-512 without the dot products, as on Xeons before 2023. It is avx2.h at twice the width.
#pragma once

#include "simd/avx512_base.h"
#include "simd/widened_pairs.h"

namespace npu::avx512bw {

struct ByteProduct {
  using Input = int16_t;
  using Sum = Ints;
  struct Weights {
    __m512i even, odd;
  };

  NPU_INLINE static void store_inputs(Input* to, Ints value) {
    const __m512i paired = _mm512_maskz_shuffle_epi32(0xffff, (__m512i)value, _MM_PERM_DBCA);
    store(to, __builtin_convertvector((Ints)paired, Halves));
  }
  NPU_INLINE static int32_t start(int first, int second) { return first + second; }
  NPU_INLINE static Weights unpack(Bits packed) {
    return {(__m512i)(packed & 0x00ff00ff), _mm512_srli_epi16((__m512i)packed, 8)};
  }
  NPU_INLINE static Sum dot(Sum sum, Weights weights, const Input* inputs) {
    sum += (Ints)_mm512_madd_epi16(weights.even, _mm512_set1_epi32(load<int32_t>(inputs)));
    sum += (Ints)_mm512_madd_epi16(weights.odd, _mm512_set1_epi32(load<int32_t>(inputs + 2)));
    asm("" : "+v"(sum));
    return sum;
  }
  NPU_INLINE static Vec total(Sum sum) { return __builtin_convertvector(sum, Vec); }
};

struct SmallProduct {
  using Input = int8_t;
  using Sum = Ints;
  using Weights = Bits;

  NPU_INLINE static void store_inputs(Input* to, Ints value) { store_int8(to, value); }
  NPU_INLINE static int32_t start(int first, int second) { return (first & 0xffff) | second << 16; }
  NPU_INLINE static Weights unpack(Bits packed) { return packed; }
  NPU_INLINE static Sum dot(Sum sum, Weights weights, const Input* inputs) {
    const __m512i all = _mm512_set1_epi32(load<int32_t>(inputs));
    sum = (Ints)_mm512_add_epi16((__m512i)sum, _mm512_maddubs_epi16((__m512i)weights, all));
    asm("" : "+v"(sum));
    return sum;
  }
  NPU_INLINE static Vec total(Sum sum) {
    return __builtin_convertvector((Ints)_mm512_madd_epi16((__m512i)sum, _mm512_set1_epi16(1)),
                                   Vec);
  }
};

}  // namespace npu::avx512bw

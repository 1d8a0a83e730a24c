// AVX-512 with the BF16 and VNNI dot products. simd.h lists what an instruction set provides.
#pragma once

#include "simd/avx512_base.h"

namespace npu::avx512 {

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

struct ByteProduct {
  using Input = int8_t;
  using Sum = Ints;
  using Weights = Bits;

  NPU_INLINE static void store_inputs(Input* to, Ints value) { store_int8(to, value); }
  NPU_INLINE static int32_t start(int first, int second) { return first + second; }
  NPU_INLINE static Weights unpack(Bits packed) { return packed; }
  NPU_INLINE static Sum dot(Sum sum, Weights weights, const Input* inputs) {
    const Bits all = load<uint32_t>(inputs) + Bits{};
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(all));
    return sum;
  }
  NPU_INLINE static Vec total(Sum sum) { return __builtin_convertvector(sum, Vec); }
};

using SmallProduct = ByteProduct;

}  // namespace npu::avx512

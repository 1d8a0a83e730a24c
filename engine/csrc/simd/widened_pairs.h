// bfloat16 products for instruction sets without them: both sides are widened to float32.
#pragma once

#include "simd/vector.h"

namespace npu::NPU_ISA {

NPU_INLINE Vec fma(Vec a, Vec b, Vec c);

using PairInput = float;

struct Pairs {
  Vec first, second;
};

NPU_INLINE void store_pair_inputs(PairInput* to, Vec value) { store(to, round_to_bfloat16(value)); }

NPU_INLINE Pairs unpack_pairs(Bits packed) {
  return {(Vec)(packed << 16), (Vec)(packed & 0xffff0000)};
}

NPU_INLINE Vec dot_pairs(Vec sum, Pairs weights, const PairInput* inputs) {
  return fma(weights.second, splat(inputs[1]), fma(weights.first, splat(inputs[0]), sum));
}

}  // namespace npu::NPU_ISA

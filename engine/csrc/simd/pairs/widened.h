// bfloat16 products for instruction sets without them: each of a pair is widened to float32.
#pragma once

namespace npu::NPU_ISA {

struct PairProduct {
  static constexpr int kPasses = 2;
  using Input = float;

  NPU_INLINE static void narrow(Input* to, Vec value) { store(to, round_to_bfloat16(value)); }
  NPU_INLINE static Vec unpack(Bits lanes, int pass) {
    return (Vec)(pass ? lanes & 0xffff0000 : lanes << 16);
  }
  NPU_INLINE static Vec dot(Vec sum, Vec weights, const Input* input) {
    return add_product(sum, weights, splat(*input));
  }
};

}  // namespace npu::NPU_ISA

// bfloat16 products with Arm's BFDOT.
#pragma once

namespace npu::NPU_ISA {

struct PairProduct {
  static constexpr int kPasses = 1;
  using Input = uint16_t;

  NPU_INLINE static void narrow(Input* to, Vec value) { store(to, vcvt_bf16_f32(value)); }
  NPU_INLINE static Vec unpack(Bits lanes, int /*pass*/) { return (Vec)lanes; }
  // Assembly, because no intrinsic takes one pair as it was loaded, without spreading it first.
  NPU_INLINE static Vec dot(Vec sum, Vec weights, const Input* inputs) {
    asm("bfdot %0.4s, %1.8h, %2.2h[0]" : "+w"(sum) : "w"(weights), "w"(load<float>(inputs)));
    return sum;
  }
};

}  // namespace npu::NPU_ISA

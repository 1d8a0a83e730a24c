// bfloat16 products with AVX-512 BF16.
#pragma once

namespace npu::NPU_ISA {

struct PairProduct {
  static constexpr int kPasses = 1;
  using Input = uint16_t;

  NPU_INLINE static void narrow(Input* to, Vec value) { store(to, _mm512_cvtneps_pbh(value)); }
  NPU_INLINE static Vec unpack(Bits lanes, int /*pass*/) { return (Vec)lanes; }
  // Assembly, because GCC 12 copies the accumulator around the intrinsic, halving its speed.
  NPU_INLINE static Vec dot(Vec sum, Vec weights, const Input* inputs) {
    const Bits both = load<uint32_t>(inputs) + Bits{};
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(both));
    return sum;
  }
};

}  // namespace npu::NPU_ISA

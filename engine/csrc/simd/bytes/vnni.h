// Byte products with AVX-512 VNNI, or with AVX-VNNI at half the width.
#pragma once

namespace npu::NPU_ISA {

struct ByteProduct {
  using Input = int8_t;
  using Sum = Ints;
  using Weights = Bits;

  NPU_INLINE static void store_inputs(Input* to, Ints value) { store_int8(to, value); }
  NPU_INLINE static int32_t start(int first, int second) { return first + second; }
  NPU_INLINE static Weights unpack(Bits packed) { return packed; }
  // Assembly, because GCC 12 copies the accumulator around the intrinsic, halving its speed.
  template <int Quad>
  NPU_INLINE static Sum dot(Sum sum, Weights weights, const Input* inputs) {
    const Bits all = load<uint32_t>(inputs + 4 * Quad) + Bits{};
#if NPU_LANES == 16
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(all));
#else  // Without the prefix it would get AVX-512's encoding, which these CPUs lack.
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(all));
#endif
    return sum;
  }
  NPU_INLINE static Vec total(Sum sum) { return to_floats(sum); }
};

using SmallProduct = ByteProduct;

}  // namespace npu::NPU_ISA

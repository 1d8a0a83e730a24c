// Byte products on x86 without VNNI. A lane is two 16-bit sums, which may wrap around as long as
// each ends within range. The product of a pair saturates, so it must be within range too.
//
// There is no ByteProduct, since widening to 16 bits would double the instructions.
#pragma once

#define NPU_SHORT_SUMS

namespace npu::NPU_ISA {

// In assembly, which serves both widths.
struct SmallProduct {
  using Input = int8_t;
  using Sum = Ints;
  using Weights = Bits;

  NPU_INLINE static void store_inputs(Input* to, Ints value) { store_int8(to, value); }
  NPU_INLINE static int32_t start(int first, int second) { return (first & 0xffff) | second << 16; }
  NPU_INLINE static Weights unpack(Bits packed) { return packed; }
  template <int Quad>
  NPU_INLINE static Sum dot(Sum sum, Weights weights, const Input* inputs) {
    const Bits all = load<uint32_t>(inputs + 4 * Quad) + Bits{};
    typedef uint16_t Words __attribute__((vector_size(sizeof sum)));
    Words products;
    asm("vpmaddubsw %2, %1, %0" : "=v"(products) : "v"(weights), "v"(all));
    sum = (Sum)((Words)sum + products);
    asm volatile("" : "+v"(sum));  // Or GCC puts off the additions, and spills every product.
    return sum;
  }
  // Each lane's two sums times the two halves of `factors`, added.
  NPU_INLINE static Bits weigh(Sum sum, uint32_t factors) {
    Bits both;
    asm("vpmaddwd %2, %1, %0" : "=v"(both) : "v"(sum), "v"(factors + Bits{}));
    return both;
  }
  NPU_INLINE static Vec total(Sum sum) { return to_floats((Ints)weigh(sum, 0x10001)); }
};

}  // namespace npu::NPU_ISA

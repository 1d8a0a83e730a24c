// Byte products with Arm's SDOT, which takes each four of its inputs from one register of sixteen.
#pragma once

namespace npu::NPU_ISA {

// Bytes below 128 are the same when signed.
struct SmallProduct {
  using Input = int8_t;
  using Sum = Ints;
  using Weights = Bits;

  NPU_INLINE static void store_inputs(Input* to, Ints value) { store_int8(to, value); }
  NPU_INLINE static int32_t start(int first, int second) { return first + second; }
  NPU_INLINE static Weights unpack(Bits packed) { return packed; }
  template <int Quad>
  NPU_INLINE static Sum dot(Sum sum, Weights weights, const Input* inputs) {
    return vdotq_laneq_s32(sum, (int8x16_t)weights, vld1q_s8(inputs + Quad / 4 * 16), Quad % 4);
  }
  NPU_INLINE static Vec total(Sum sum) { return to_floats(sum); }
};

// Whole bytes lose their offset of 128, so a sum has none to cancel.
struct ByteProduct : SmallProduct {
  NPU_INLINE static int32_t start(int, int) { return 0; }
  NPU_INLINE static Weights unpack(Bits packed) { return packed ^ 0x80808080; }
};

}  // namespace npu::NPU_ISA

// Thirty-two registers of 128 bits, as on every 64-bit Arm.
#pragma once

#include <arm_neon.h>

#include "simd/vector.h"

namespace npu::NPU_ISA {

constexpr int kRegisters = 32, kTileRows = 8;

NPU_INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
NPU_INLINE Vec add_product(Vec sum, Vec a, Vec b) { return fma(a, b, sum); }
NPU_INLINE bool any(Ints mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }

NPU_INLINE Vec widen_float16(Halves halves) { return vcvt_f32_f16((float16x4_t)halves); }
NPU_INLINE Halves load_int8_as_halves(const void* from) {
  return (Halves)vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32(load<int32_t>(from))));
}
NPU_INLINE Ints load_int8(const void* from) {
  return vmovl_s16((int16x4_t)load_int8_as_halves(from));
}
NPU_INLINE void store_int8(int8_t* to, Ints value) {
  const int16x4_t words = vmovn_s32(value);
  store(to, vget_lane_s32((int32x2_t)vmovn_s16(vcombine_s16(words, words)), 0));
}

NPU_INLINE Bits look_up_bytes(const uint8_t (&table)[16], Bits indices) {
  return (Bits)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

}  // namespace npu::NPU_ISA

// Vectors of 128 bits with no intrinsics, for any other CPU.
#pragma once

#include "simd/vector.h"

namespace npu::NPU_ISA {

constexpr int kRegisters = 16, kTileRows = 4;

NPU_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
NPU_INLINE Vec add_product(Vec sum, Vec a, Vec b) { return fma(a, b, sum); }
NPU_INLINE bool any(Ints mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }

NPU_INLINE Vec widen_float16(Halves halves) {
  const Bits bits = __builtin_convertvector(halves, Bits), magnitude = (bits & 0x7fff) << 13;
  const Bits finite = (Bits)((Vec)magnitude * 0x1p112f);  // This also normalizes subnormals.
  return (Vec)((magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : finite) | (bits & 0x8000) << 16);
}

typedef int8_t Int8s __attribute__((vector_size(kLanes)));

NPU_INLINE Ints load_int8(const void* from) {
  return __builtin_convertvector(load<Int8s>(from), Ints);
}
NPU_INLINE Halves load_int8_as_halves(const void* from) {
  return __builtin_convertvector(load<Int8s>(from), Halves);
}
NPU_INLINE void store_int8(int8_t* to, Ints value) {
  store(to, __builtin_convertvector(value, Int8s));
}

NPU_INLINE Bits look_up_bytes(const uint8_t (&table)[16], Bits indices) {
  uint8_t bytes[sizeof indices];
  store(bytes, indices);
  for (uint8_t& byte : bytes) byte = table[byte];
  return load<Bits>(bytes);
}

}  // namespace npu::NPU_ISA

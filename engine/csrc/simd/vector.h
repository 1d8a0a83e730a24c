// Register-wide vectors. The compiler's vector extensions supply arithmetic and comparison.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#define NPU_INLINE [[gnu::always_inline]] inline
#define NPU_ALWAYS __attribute__((always_inline))  // The same, for a lambda.
#define NPU_UNROLL _Pragma("GCC unroll 32")

namespace npu::NPU_ISA {

constexpr int kLanes = NPU_LANES;

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));

template <class T = Vec>
NPU_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
NPU_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

NPU_INLINE Vec splat(float value) { return value - Vec{}; }
NPU_INLINE Vec to_floats(Ints value) { return __builtin_convertvector(value, Vec); }

// Calls `body.template operator()<index>()` for `Count` indices from `First`.
template <int First, int Count, class Body>
NPU_INLINE void unroll(const Body& body) {
  if constexpr (Count > 0) {
    body.template operator()<First>();
    unroll<First + 1, Count - 1>(body);
  }
}

// The compiler may carry nothing from memory across this. Left alone, it keeps values for reuse
// that a full tile has no registers for, and spills the tile's sums.
NPU_INLINE void forget_memory() { asm volatile("" ::: "memory"); }

// A row's tail goes through the same vector arithmetic as the rest of it.
NPU_INLINE Vec load_first(const float* from, int64_t count, float filler = 0) {
  if (count >= kLanes) [[likely]]
    return load(from);
  Vec value = splat(filler);
  if (count > 0) std::memcpy(&value, from, count * sizeof(float));
  return value;
}

NPU_INLINE void store_first(float* to, Vec value, int64_t count) {
  if (count >= kLanes) [[likely]]
    return store(to, value);
  const Vec tail = value;
  if (count > 0) std::memcpy(to, &tail, count * sizeof(float));
}

NPU_INLINE Ints lane_numbers() {
  constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(numbers);
}

// Rounds to nearest even, and leaves the bfloat16 in each lane's upper half.
NPU_INLINE Bits round_to_bfloat16(Vec value) {
  const Bits bits = (Bits)value;
  return (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
}

NPU_INLINE Vec load_bfloat16(const void* from) {
  return (Vec)(__builtin_convertvector(load<Halves>(from), Bits) << 16);
}

}  // namespace npu::NPU_ISA

// Passes over one row of logits.
#pragma once

#include "simd/simd.h"

namespace npu::NPU_ISA {

inline float largest(const float* values, int64_t count) {
  Vec peaks = splat(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes) peaks = max(peaks, load_first(values + i, count - i, -kInfinity));
  return max_lanes(peaks);
}

inline bool all_finite(const float* values, int64_t count) {
  Ints failed{};
  for (int64_t i = 0; i < count; i += kLanes) failed |= ~(abs(load_first(values + i, count - i)) < kInfinity);
  return !any(failed);
}

// Calls `visit(index)` in order for each value that is at least `floor`, until it returns false.
// `visit` may raise the floor.
template <class Visit>
NPU_INLINE void for_each_at_least(const float* values, int64_t count, const float& floor, Visit visit) {
  for (int64_t first = 0; first < count; first += kLanes) {
    if (!any(load_first(values + first, count - first, -kInfinity) >= floor)) continue;
    for (int64_t i = first; i < min(first + kLanes, count); ++i) {
      if (values[i] >= floor && !visit(i)) return;
    }
  }
}

}  // namespace npu::NPU_ISA

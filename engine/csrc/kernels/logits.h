// Passes over one row of logits, a head's or a router's.
#pragma once

#include "simd/simd.h"

namespace npu::NPU_ISA {

inline float largest(const float* values, int64_t count) {
  Vec peaks = splat(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes)
    peaks = max(peaks, load_first(values + i, count - i, -kInfinity));
  return max_lanes(peaks);
}

inline bool all_finite(const float* values, int64_t count) {
  Ints failed{};
  for (int64_t i = 0; i < count; i += kLanes)
    failed |= ~(abs(load_first(values + i, count - i)) < kInfinity);
  return !any(failed);
}

// For the vector at `i`, which lanes a mask of one bit a token has set.
NPU_INLINE Ints bits_at(const int32_t* mask, int64_t i) {
  return (mask[i / 32] >> i % 32 >> lane_numbers() & 1) != 0;
}

// Calls `visit(index)` in order for each value that is at least `floor`, until it returns false.
// `visit` may raise the floor.
template <class Visit>
NPU_INLINE void for_each_at_least(const float* values, int64_t count, const float& floor,
                                  Visit visit) {
  for (int64_t first = 0; first < count; first += kLanes) {
    if (!any(load_first(values + first, count - first, -kInfinity) >= floor)) continue;
    for (int64_t i = first; i < min(first + kLanes, count); ++i) {
      if (values[i] >= floor && !visit(i)) return;
    }
  }
}

inline float sum_of_exp(const float* values, int64_t count, float peak) {
  Vec total{};
  for (int64_t i = 0; i < count; i += kLanes)
    total += exp(load_first(values + i, count - i, -kInfinity) - peak);
  return sum_lanes(total);
}

// An insertion sort of the `wanted` best; among equals, the lower id comes first.
inline void rank(const float* values, int64_t count, int32_t* ids, float* best, int64_t wanted) {
  const int64_t last = wanted - 1;
  for (int64_t i = 0; i <= last; ++i) ids[i] = 0, best[i] = -kInfinity;
  for_each_at_least(values, count, best[last], [&](int64_t id) {
    if (values[id] == best[last]) return true;
    int64_t place = last;
    for (; place > 0 && best[place - 1] < values[id]; --place) {
      ids[place] = ids[place - 1];
      best[place] = best[place - 1];
    }
    ids[place] = id;
    best[place] = values[id];
    return true;
  });
}

}  // namespace npu::NPU_ISA

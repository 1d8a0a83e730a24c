// The rotation of one head.
#pragma once

#include "simd/simd.h"

namespace npu::NPU_ISA {

// `angles` holds that many cosines, and then the sines. What they do not cover is copied.
NPU_INLINE void rotate(const float* x, int64_t head_dim, const float* angles, int64_t pairs,
                       float* out) {
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const int64_t count = pairs - i;
    const Vec cos = load_first(angles + i, count), sin = load_first(angles + pairs + i, count);
    const Vec first = load_first(x + i, count), second = load_first(x + pairs + i, count);
    store_first(out + i, first * cos - second * sin, count);
    store_first(out + pairs + i, second * cos + first * sin, count);
  }
  for (int64_t i = 2 * pairs; i < head_dim; ++i) out[i] = x[i];
}

}  // namespace npu::NPU_ISA

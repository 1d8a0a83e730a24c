// The two products of partition.h on Intel's matrix unit, for which a page is already a tile.
#pragma once

#include "simd/amx.h"

namespace npu::NPU_ISA {

template <>
inline void score<BFloat16>(const PagedCache& cache, int rows, const BFloat16::Inputs* queries,
                            const Pages& pages, bool cold, Scores& scores) {
  constexpr int kBytes = kPage * sizeof *queries;
  const tmm::Tiles tiles(rows, sizeof *queries);
  const int64_t values_offset = cache.values_offset();
  for (int first = 0; first < pages.count; first += 4) {
    const auto keys = [&](int64_t group, int page) NPU_ALWAYS {
      const std::byte* tile = pages.keys[min(first + page, pages.count - 1)] + group * kBytes;
      if (cold) Prefetcher{tile + values_offset, kBytes / kCacheLine}();
      return tile;
    };
    tmm::multiply<4>(queries->values, rows, kGroup, cache.padded_dim / kGroup, keys, kPageStepBytes,
                     &scores[0][first * kPage], kPartition);
  }
}

template <>
inline void sum_values<BFloat16>(const PagedCache& cache, int rows, const BFloat16::Input* weights,
                                 const Pages& pages, const Pages& upcoming, float* out) {
  constexpr int kBytes = kPage * kPage * sizeof *weights;
  const tmm::Tiles tiles(rows, kPage * sizeof *weights);
  const int64_t values_offset = cache.values_offset(), width = cache.padded_dim;
  for (int64_t dim = 0; dim < width; dim += 4 * kPage) {
    const auto values = [&](int64_t page, int run) NPU_ALWAYS {
      const int64_t offset = (dim / kPage + run) * kBytes;
      if (page < upcoming.count) Prefetcher{upcoming.keys[page] + offset, kBytes / kCacheLine}();
      return pages.keys[page] + values_offset + offset;
    };
    if (dim + 4 * kPage <= width)
      tmm::multiply<4>(weights, rows, kPage, pages.count, values, kPageStepBytes, out + dim, width);
    else
      tmm::multiply<2>(weights, rows, kPage, pages.count, values, kPageStepBytes, out + dim, width);
  }
}

}  // namespace npu::NPU_ISA

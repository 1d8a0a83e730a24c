// Attention of a tile of queries to one partition of positions: scores, softmax, sum of values.
#pragma once

#include "kernels/paged_cache.h"

namespace npu::NPU_ISA {

constexpr int kPartition = 256;

// In a tile of queries.
template <class Format>
constexpr int kQueryRows = kOnAmx<Format> ? kProductRows : kTileRows;

using Scores = float[kProductRows][kPartition];

struct Pages {
  int32_t start = 0;  // The first page's first position.
  int count = 0;
  const std::byte* keys[kPartition / kPage];

  Pages() = default;
  // From `start`, a page's first position, up to `end` or the end of its partition.
  Pages(const PagedCache& cache, const int32_t* table, int64_t head, int32_t start, int32_t end)
      : start(start),
        count(ceil_div(min(end, (start / kPartition + 1) * kPartition) - start, kPage)) {
    for (int i = 0; i < count; ++i) keys[i] = cache.keys(table, head, start + i * kPage);
  }
};

// Of a weighted sum of values: each weight is 2^(score - peak), and `weight` is their total.
struct SoftmaxState {
  float peak, weight;
};

// Decoding has few rows, so it takes more columns at once to keep the multipliers busy.
template <int Rows>
constexpr int kWideVectors = 2 * Rows <= kTileRows ? 4 : 2;

// scores = queries · keys. Meanwhile the values are fetched, if they are `cold`.
template <class Format, int Rows>
[[gnu::noinline]] void score_tile(const PagedCache& cache, const FloatInputs<Format>* queries,
                                  const Pages& pages, bool cold, Scores& scores) {
  constexpr int kVectors = kWideVectors<Rows>, kColumns = kVectors * kLanes;
  constexpr int kGroupBytes = kGroup / Format::kLaneDepth * kPageStepBytes;
  const int64_t groups = cache.padded_dim / kGroup, values_offset = cache.values_offset();
  for (int first = 0; first < pages.count * kPage; first += kColumns) {
    Vec sums[Rows][kVectors] = {};
    const std::byte* columns[kVectors];
    NPU_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int column = first + v * kLanes;
      columns[v] =
          pages.keys[min(column / kPage, pages.count - 1)] + column % kPage * Format::kColumnBytes;
    }
    for (int64_t group = 0; group < groups; ++group) {
      const auto fetch_values = [&](int step) {
        NPU_UNROLL for (int v = 0; v < kVectors; v += kPage / kLanes) {
          if (cold) prefetch(columns[v] + values_offset + step * kPageStepBytes);
        }
      };
      accumulate<Format, kGroup, kPageStepBytes>(sums, queries[group * Rows].values, columns,
                                                 fetch_values);
      NPU_UNROLL for (int v = 0; v < kVectors; ++v)
        columns[v] += kGroupBytes;
    }
    if constexpr (kScaled<Format>) {
      NPU_UNROLL for (int v = 0; v < kVectors; ++v) {
        // The columns now point into the scales, but those take four bytes each.
        const std::byte* scales = columns[v] + (first + v * kLanes) % kPage * 3;
        if (cold) prefetch(scales + values_offset);
        NPU_UNROLL for (int row = 0; row < Rows; ++row)
          sums[row][v] *= load(scales);
      }
    }
    store_sums(&scores[0][first], kPartition, sums);
  }
}

// A score for each head and each distance from query to key. The furthest stand for all beyond.
struct DistanceBias {
  Matrix<float> table;  // [heads, 2 * reach + 1], or absent.

  DistanceBias(const Operands& operands, int64_t heads)
      : table(operands.optional_matrix<float>("distance_bias", heads)) {
    operands.require(!table || table.width % 2 == 1, "distance_bias must have a middle");
  }

  // scores = scores * scale + bias, where the first score's key lies `distance` after the query.
  void apply(float* scores, int length, float scale, int64_t head, int64_t distance) const {
    const int64_t reach = table.width / 2;
    const float* middle = table[head] + reach;
    for (int i = 0; i < length; ++i)
      scores[i] = scores[i] * scale + middle[max(-reach, min(distance + i, reach))];
  }
};

// Turns one query's scores into narrow weights, zero outside `first` up to `end`. The scales of
// int8 values are folded into them.
template <class Format>
NPU_INLINE SoftmaxState softmax(const PagedCache& cache, const Pages& pages, float* scores,
                                int first, int end, float scale, typename Format::Input* weights,
                                int page_stride) {
  const int length = pages.count * kPage;
  const int64_t scales_offset = cache.values_offset() + cache.scales_offset();
  const auto hide = [&](int i) {
    const Ints place = lane_numbers() + i;
    const Ints is_visible = (place >= first) & (place < end);
    store(scores + i, is_visible ? load(scores + i) : splat(-kInfinity));
  };
  for (int i = 0; i < min(first, length); i += kLanes) hide(i);
  for (int i = max(end, 0) / kLanes * kLanes; i < length; i += kLanes) hide(i);
  Vec peaks = splat(-kInfinity);
  for (int i = 0; i < length; i += kLanes) peaks = max(peaks, load(scores + i));
  const float peak = end > 0 && first < length ? max_lanes(peaks) * scale : 0;
  Vec total{};
  for (int page = 0; page < length / kPage; ++page) {
    NPU_UNROLL for (int i = 0; i < kPage; i += kLanes) {
      const Vec exponent = fma(load(scores + page * kPage + i), splat(scale), splat(-peak));
      Vec weight = exp2<std::is_same_v<Format, Float32> ? 6 : 4>(exponent);
      total += weight;
      if constexpr (kScaled<Format>) weight *= load(pages.keys[page] + scales_offset + i * 4);
      Format::narrow(weights + page * page_stride + i, weight);
    }
  }
  return {peak, sum_lanes(total)};
}

template <class Format, int Rows, int Vectors>
NPU_INLINE void sum_value_dims(const PagedCache& cache, int first_dim,
                               const typename Format::Input* weights, const Pages& pages,
                               const Pages& upcoming, float* out) {
  constexpr int kDimBytes = kPage * sizeof(typename Format::Stored);
  constexpr int kRunBytes = kPage * kDimBytes;  // Of kPage dimensions.
  const int64_t values_offset = cache.values_offset();
  Vec sums[Rows][Vectors] = {};
  for (int page = 0; page < pages.count; ++page) {
    const std::byte* columns[Vectors];
    NPU_UNROLL for (int v = 0; v < Vectors; ++v) {
      const int dim = first_dim + v * kLanes;
      columns[v] = pages.keys[page] + values_offset + dim / kPage * kRunBytes +
                   dim % kPage * Format::kColumnBytes;
    }
    const std::byte* next =
        page < upcoming.count ? upcoming.keys[page] + first_dim / kPage * kRunBytes : nullptr;
    const auto fetch_keys = [&](int step) {
      for (int run = 0; run * kPage < Vectors * kLanes; ++run) {
        if (next) prefetch(next + run * kRunBytes + step * kPageStepBytes);
      }
    };
    if (kScaled<Format> && next && first_dim == 0) prefetch(next + cache.scales_offset());
    accumulate<Format, kPage, kPageStepBytes>(sums, weights + page * Rows * kPage, columns,
                                              fetch_keys);
  }
  store_sums(out + first_dim, cache.padded_dim, sums);
}

// out = weights · values. Meanwhile the `upcoming` keys are fetched.
template <class Format, int Rows>
[[gnu::noinline]] void sum_tile(const PagedCache& cache, const typename Format::Input* weights,
                                const Pages& pages, const Pages& upcoming, float* out) {
  constexpr int kWide = kWideVectors<Rows>;
  int dim = 0;
  for (; dim + kWide * kLanes <= cache.padded_dim; dim += kWide * kLanes) {
    sum_value_dims<Format, Rows, kWide>(cache, dim, weights, pages, upcoming, out);
  }
  if constexpr (kWide * kLanes > kPanel) {
    if (dim < cache.padded_dim)
      sum_value_dims<Format, Rows, 2>(cache, dim, weights, pages, upcoming, out);
  }
}

// For a tile of any height. amx_partition.h specializes these two.
template <class Format>
void score(const PagedCache& cache, int rows, const FloatInputs<Format>* queries,
           const Pages& pages, bool cold, Scores& scores) {
  with_height(rows,
              [&]<int Rows>() { score_tile<Format, Rows>(cache, queries, pages, cold, scores); });
}

template <class Format>
void sum_values(const PagedCache& cache, int rows, const typename Format::Input* weights,
                const Pages& pages, const Pages& upcoming, float* out) {
  with_height(rows,
              [&]<int Rows>() { sum_tile<Format, Rows>(cache, weights, pages, upcoming, out); });
}

}  // namespace npu::NPU_ISA

#ifdef NPU_AMX
#include "kernels/amx_partition.h"
#endif

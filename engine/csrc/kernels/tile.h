// The register tile at the heart of every matrix product, in projections and attention alike.
//
// Each sum has a lane to itself and grows in order of depth, whatever the tile's height. That is
// what makes a row's result independent of the rows beside it.
#pragma once

#include "kernels/formats.h"

namespace npu::NPU_ISA {

// Columns in a tile.
constexpr int kPanel = 32;

// Rows that are narrowed side by side. The matrix unit takes more than the vector registers do.
constexpr int kProductRows = kOnAmx<BFloat16> ? 16 : kTileRows;

// Vectors of a panel that are summed in one pass. Low tiles take more, to hide latency.
template <int Rows>
constexpr int kPassVectors = min(kPanel / kLanes, Rows <= 2 ? 4 : 2);

// sums[row][v] += inputs[row][0..Depth] · the weights of vector v, whose lanes lie at `columns[v]`
// and then every `Stride` bytes. `inputs` is [Rows][Depth]. `meanwhile(step)` may prefetch.
template <class Format, int Depth, int Stride, int Rows, int Vectors, class Meanwhile>
NPU_INLINE void accumulate(Vec (&sums)[Rows][Vectors], const typename Format::Input* inputs,
                           const std::byte* const (&columns)[Vectors], const Meanwhile& meanwhile) {
  _Pragma("GCC unroll 4") for (int step = 0; step < Depth / Format::kLaneDepth; ++step) {
    meanwhile(step);
    NPU_UNROLL for (int pass = 0; pass < Format::kPasses; ++pass) {
      const auto* input = inputs + step * Format::kLaneDepth + pass;
      const auto add = [&](int row, int v) NPU_ALWAYS {
        const Vec weights = Format::weights(columns[v] + step * Stride, pass);
        sums[row][v] = Format::dot(sums[row][v], weights, input + row * Depth);
      };
      // The tile's shorter side stays in registers while the longer one goes by.
      NPU_UNROLL for (int i = 0; i < Rows * Vectors; ++i)
        Rows < Vectors ? add(i % Rows, i / Rows) : add(i / Vectors, i % Vectors);
      if constexpr (2 * Rows * Vectors > kRegisters) forget_memory();
    }
  }
}

template <int Rows, int Vectors>
NPU_INLINE void store_sums(float* to, int64_t row_stride, const Vec (&sums)[Rows][Vectors]) {
  NPU_UNROLL for (int row = 0; row < Rows; ++row) {
    NPU_UNROLL for (int v = 0; v < Vectors; ++v)
      store(to + row * row_stride + v * kLanes, sums[row][v]);
  }
}

// Calls `body.template operator()<rows>()`, which turns a tile's height into a constant.
template <int Rows = 1, class Body>
NPU_INLINE void with_height(int rows, const Body& body) {
  if constexpr (Rows < kTileRows) {
    if (rows != Rows) return with_height<Rows + 1>(rows, body);
  }
  body.template operator()<Rows>();
}

// Cuts rows into tiles of nearly equal height.
struct RowTiles {
  int64_t rows, count, height;

  explicit RowTiles(int64_t rows, int64_t highest = kTileRows)
      : rows(rows), count(ceil_div(rows, highest)), height(ceil_div(rows, count)) {}

  int64_t first_row(int64_t tile) const { return tile * height; }
  int rows_in(int64_t tile) const { return static_cast<int>(min(height, rows - tile * height)); }
};

constexpr int kCacheLine = 64;

// Into the second-level cache. It never faults, so it may run past the end of a buffer.
template <bool ForWriting = false>
NPU_INLINE void prefetch(const void* line) {
  __builtin_prefetch(line, ForWriting, 2);
  asm volatile(
      "");  // Or GCC finds that a function which only prefetches does nothing, and drops it.
}

// Asks for memory a little at a time, so that it arrives while the arithmetic runs.
struct Prefetcher {
  const std::byte* next;
  int lines_per_call;

  NPU_INLINE void operator()() {
    for (int line = 0; line < lines_per_call; ++line, next += kCacheLine) prefetch(next);
  }
};

}  // namespace npu::NPU_ISA

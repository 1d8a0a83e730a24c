// One layer's KV cache, [blocks, kv_heads, 2, block_size, padded head_dim], and a step's view of
// it.
//
// Within a block, keys and values lie in pages of `kPage` positions, already in the lanes that a
// tile reads (formats.h), so attention multiplies them where they are:
//
//   keys    [dim / kLaneDepth][position] lanes                  a position is a column
//   values  [dim / kPage][position / kLaneDepth][dim % kPage]   a dimension is a column
//
// In an int8 cache, a page ends with the scale of each of its positions.
#pragma once

#include "kernels/tile.h"
#include "operands.h"

namespace npu::NPU_ISA {

constexpr int kPage = 16;
constexpr int kPageStepBytes = kPage * 4;
constexpr int kMaxHeadDim = 512;
constexpr int64_t kMaxPosition = 1 << 30;

// In place of lanes, a step holds four runs of a page's levels, which a load can widen as they lie.
struct Int8 : FloatProduct {
  static constexpr int kLaneDepth = 4, kPasses = 4, kColumnBytes = 1;
  using Stored = int8_t;

  NPU_INLINE static Vec weights(const std::byte* step, int pass) {
    return to_floats(load_int8(step + pass * kPage));
  }
};

template <class Format>
constexpr bool kScaled = std::is_same_v<Format, Int8>;

struct PagedCache {
  std::byte* data;
  DType dtype;
  int64_t blocks, heads, block_size, padded_dim, page_bytes, head_dim;
  int32_t window;          // If not 0, a query sees this many positions, and the table is a ring.
  bool consecutive;        // A table holds only a sequence's first block, and the others follow it.
  Matrix<int32_t> tables;  // [sequences, blocks of a sequence]
  Matrix<int32_t> positions;  // [sequences, tokens of a sequence]
  Matrix<int32_t> kv_ends;    // The last position that each row reaches; by default, its own.

  explicit PagedCache(const Operands& operands)
      : consecutive(operands.has("consecutive") && operands.integer("consecutive")),
        tables(operands.matrix<int32_t>("block_table")),
        positions(operands.matrix<int32_t>("positions", tables.rows)),
        kv_ends(operands.matrix<int32_t>(operands.has("kv_end") ? "kv_end" : "positions",
                                         positions.rows, positions.width)) {
    const Tensor& cache = operands.tensor("cache");
    operands.require(cache.rank == 5 && cache.shape[2] == 2, "the cache has the wrong shape");
    data = cache.data;
    dtype = cache.dtype;
    blocks = cache.shape[0];
    heads = cache.shape[1];
    block_size = cache.shape[3];
    padded_dim = cache.shape[4] - (dtype == DType::uint8 ? sizeof(float) : 0);
    page_bytes = kPage * cache.bytes / cache.rows;
    head_dim = operands.integer("head_dim");
    window = operands.integer("window");
    operands.require(window >= 0 && (consecutive || window <= tables.width * block_size),
                     "the table cannot hold the window");
    operands.require(!consecutive || tables.width == 1, "consecutive blocks take one id each");
    operands.require(dtype == DType::float32 || dtype == DType::bfloat16 || dtype == DType::uint8,
                     "the cache must be float32, bfloat16 or int8");
    operands.require(block_size % kPage == 0, "the block size must be a multiple of 16");
    operands.require(
        head_dim > 0 && head_dim <= kMaxHeadDim && padded_dim == round_up(head_dim, kPanel),
        "head_dim must be at most 512, and padded to a multiple of 32 in the cache");
  }

  int64_t rows() const { return positions.rows * positions.width; }
  int32_t position(int64_t row) const { return positions.data[row]; }
  int32_t kv_end(int64_t row) const { return kv_ends.data[row]; }
  const int32_t* table(int64_t row) const { return tables[row / positions.width]; }

  int64_t entries_up_to(int32_t position) const {
    return min(position / block_size + 1, tables.width);
  }
  int32_t first_visible(int64_t row) const {
    return window ? max(0, position(row) + 1 - window) : 0;
  }

  // Refuses a step that would reach outside the cache.
  void check(int64_t real_rows) const {
    const int64_t limit = window || consecutive ? kMaxPosition : tables.width * block_size;
    for (int64_t first = 0; first < real_rows; first += positions.width) {
      int32_t last = 0;
      for (int64_t row = first; row < min(real_rows, first + positions.width); ++row) {
        check_id("position", kv_end(row), limit);
        if (window) check_id("position", position(row), int64_t{kv_end(row)} + 1);
        last = max(last, kv_end(row));
      }
      const int32_t* ids = table(first);
      for (int64_t i = 0, count = entries_up_to(last); i < count; ++i) {
        if (ids[i] < 0 || ids[i] >= blocks) check_id("block id", ids[i], blocks);
      }
      if (consecutive) check_id("block id", ids[0] + last / block_size, blocks);
    }
  }

  // The page of keys that holds `position`.
  std::byte* keys(const int32_t* table, int64_t head, int32_t position) const {
    const int32_t size = block_size;
    const int32_t entry = position / size;
    const int64_t block =
        consecutive ? table[0] + entry : table[entry % static_cast<int32_t>(tables.width)];
    return data +
           ((block * heads + head) * 2 * (size / kPage) + position % size / kPage) * page_bytes;
  }

  // From a page of keys to the page of their values.
  int64_t values_offset() const { return block_size / kPage * page_bytes; }

  // From an int8 page to its scales.
  int64_t scales_offset() const { return kPage * padded_dim; }

  template <class Body>
  void with_format(const Body& body) const {
    if (dtype == DType::float32)
      body.template operator()<Float32>();
    else if (dtype == DType::bfloat16)
      body.template operator()<BFloat16>();
    else
      body.template operator()<Int8>();
  }
};

}  // namespace npu::NPU_ISA

// The two steps of a product with packed weights: narrow a tile of rows, and multiply it by a
// panel.
#pragma once

#include "kernel.h"
#include "kernels/panels.h"

namespace npu::NPU_ISA {

// Writes one row of a tile that is `height` rows high, laid out [group][row]. `to` is the row's
// first group, and `read(i)` its vector at depth `i`.
template <class Inputs, class Read>
NPU_INLINE void narrow_row(Inputs* to, int height, int64_t groups, const Read& read) {
  for (int64_t group = 0; group < groups; ++group) {
    Vec values[kGroup / kLanes];
    NPU_UNROLL for (int v = 0; v < kGroup / kLanes; ++v)
      values[v] = read(group * kGroup + v * kLanes);
    to[group * height].set(values);
  }
}

// sums = one tile of the narrowed `inputs` · one panel, which `run` tiles in a row will read.
inline void multiply_tile(const Panels& weight, int64_t panel, const void* inputs,
                          const RowTiles& tiles, int64_t tile, int64_t run, TileSums& sums) {
  constexpr int64_t kStreamAheadBytes = 4096;  // When a single pass reads the panel.
  with_format(weight.dtype, [&]<class Format>() {
    with_height(tiles.rows_in(tile), [&]<int Rows>() {
      // The tiles of one panel share out the fetching of the next, which this thread takes next.
      constexpr int kPasses = kPanel / (kPassVectors<Rows> * kLanes);
      const int lines = ceil_div(kGroupBytes<Format> / kCacheLine, run * kPasses);
      const int64_t ahead = run * kPasses == 1
                                ? kStreamAheadBytes
                                : weight.panel_bytes + tile % run * weight.panel_bytes / run;
      const auto* first = static_cast<const InputsFor<Format>*>(inputs);
      multiply<Format, Rows>(first + tiles.first_row(tile) * weight.groups, weight[panel],
                             weight.groups, {weight[panel] + ahead, lines}, sums);
    });
  });
}

// Items sorted by a small key, for products in which each key has weights of its own.
struct Buckets {
  struct Bucket {
    int64_t key, first, size;  // `first` is a place in `items`.
  };

  Bucket* buckets;  // Those that are not empty.
  int64_t count = 0;
  int64_t* items;

  Buckets(const Step& step, const char* what, const int32_t* keys, int64_t size, int64_t key_limit)
      : buckets(step.allocate<Bucket>(key_limit)), items(step.allocate<int64_t>(size)) {
    int64_t* next = step.allocate<int64_t>(key_limit);
    std::memset(next, 0, key_limit * sizeof *next);
    for (int64_t item = 0; item < size; ++item) {
      check_id(what, keys[item], key_limit);
      ++next[keys[item]];
    }
    for (int64_t key = 0, first = 0; key < key_limit; ++key) {
      const int64_t members = next[key];
      if (members > 0) buckets[count++] = {key, first, members};
      next[key] = first;
      first += members;
    }
    for (int64_t item = 0; item < size; ++item) items[next[keys[item]]++] = item;
  }
};

}  // namespace npu::NPU_ISA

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

// Rows narrowed for the weights that will multiply them, once for each kind of input.
class NarrowedRows {
 public:
  NarrowedRows(const Step& step, int64_t rows, int64_t groups)
      : step_(step), rows_(rows), groups_(groups) {}

  void make_room_for(const Panels& weight) {
    void*& kind = kinds_[weight.input_kind];
    InputKinds::with(weight.input_kind, [&]<class Inputs>() {
      if (!kind) kind = step_.allocate<Inputs>(rows_ * groups_);
    });
  }

  template <class Read>
  void set(int64_t first_row, int row, int height, const Read& read) const {
    for (int kind = 0; kind < InputKinds::kCount; ++kind) {
      if (!kinds_[kind]) continue;
      InputKinds::with(kind, [&]<class Inputs>() {
        narrow_row(tile<Inputs>(first_row) + row, height, groups_, read);
      });
    }
  }

  // [group][row of the tile], the order in which it is read.
  template <class Inputs>
  Inputs* tile(int64_t first_row) const {
    return static_cast<Inputs*>(kinds_[InputKinds::index_of<Inputs>()]) + first_row * groups_;
  }

 private:
  const Step& step_;
  int64_t rows_, groups_;
  void* kinds_[InputKinds::kCount] = {};
};

using TileSums = float[kTileRows][kPanel];

// sums = one of the `tiles`, which begin at `first_row` · one panel, which `run` tiles in a row
// will read.
void multiply_tile(const Panels& weight, int64_t panel, const NarrowedRows& inputs,
                   int64_t first_row, const RowTiles& tiles, int64_t tile, int64_t run,
                   TileSums& sums);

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

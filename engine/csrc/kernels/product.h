// The two steps of a product with packed weights: narrow tiles of rows, and multiply them by a
// panel.
#pragma once

#include "kernel.h"
#include "kernels/panels.h"

namespace npu::NPU_ISA {

// Writes one row of a tile that is `height` rows high, laid out [group][row]. `to` is the row's
// first group, and `read(i)` its vector at depth `i`.
template <class Inputs, class Read>
NPU_INLINE void narrow_row(Inputs* to, int height, int64_t groups, const Read& read,
                           int64_t first_group = 0) {
  for (int64_t group = first_group; group < groups; ++group) {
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
      if (kind) return;
      // The matrix unit reads a whole tile, even where the last one is lower.
      kind = step_.allocate<Inputs>(rows_ * groups_ + kProductRows);
      std::memset(tile<Inputs>(rows_), 0, kProductRows * sizeof(Inputs));
    });
  }

  // One row of the tile at `first_row`, or one of that many `slices` of it.
  template <class Read>
  void set(int64_t first_row, int row, int height, const Read& read, int64_t slice = 0,
           int64_t slices = 1) const {
    for (int kind = 0; kind < InputKinds::kCount; ++kind) {
      if (!kinds_[kind]) continue;
      InputKinds::with(kind, [&]<class Inputs>() {
        narrow_row(tile<Inputs>(first_row) + row, height, (slice + 1) * groups_ / slices, read,
                   slice * groups_ / slices);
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

// Consecutive tiles, which one thread multiplies by a panel together.
struct Band {
  // An encoder's rows outgrow the cache, so all panels pass over one band of them before the next.
  static constexpr int64_t kMaxTiles = ceil_div(160, kProductRows),
                           kMaxRows = kMaxTiles * kProductRows;

  const NarrowedRows& inputs;
  int64_t origin;  // The row of `inputs` at which `tiles` begin.
  const RowTiles& tiles;
  int64_t first, count;

  // The `index`th of that many `bands`, which are nearly equal.
  Band(const NarrowedRows& inputs, int64_t origin, const RowTiles& tiles, int64_t index,
       int64_t bands)
      : inputs(inputs),
        origin(origin),
        tiles(tiles),
        first(index * tiles.count / bands),
        count((index + 1) * tiles.count / bands - first) {}

  static int64_t fewest(const RowTiles& tiles) { return ceil_div(tiles.count, kMaxTiles); }
  int64_t first_row() const { return tiles.first_row(first); }
  int64_t rows() const { return min(count * tiles.height, tiles.rows - first_row()); }

  // These count from its first tile.
  int rows_in(int64_t tile) const { return tiles.rows_in(first + tile); }
  template <class Inputs>
  const Inputs* tile(int64_t tile) const {
    return inputs.tile<Inputs>(origin + tiles.first_row(first + tile));
  }
};

using PanelRow = float[kPanel];
using BandSums = PanelRow[Band::kMaxRows];

// sums = the band's rows · one panel.
void multiply_band(const Panels& weight, int64_t panel, const Band& band, PanelRow* sums);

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

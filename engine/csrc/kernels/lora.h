// The low-rank updates of a projection's layers, gathered by row: (x · A) · B for the row's
// adapter.
//
// A is [slots, rank, depth] and B is [slots, columns, rank], padded, and packed into strips of
// `kStrip` columns, [column / kStrip][depth / kLaneDepth][kStrip] lanes, so that rank 16 wastes
// nothing.
#pragma once

#include "kernels/product.h"

namespace npu::NPU_ISA {

constexpr int kStrip = 16;
constexpr int kStripStepBytes = kStrip * 4;

// One linear layer's adapters.
struct LoraLayer {
  const std::byte *a = nullptr, *b = nullptr;
  const int32_t* ranks = nullptr;  // By slot; 0 where the adapter leaves this layer alone.
  DType dtype{};
  int64_t slots = 0, max_rank = 0, depth = 0, columns = 0;

  LoraLayer() = default;
  LoraLayer(const Operands& operands, int index, int64_t real_depth, int64_t real_columns)
      : depth(round_up(real_depth, kGroup)), columns(round_up(real_columns, kPanel)) {
    const Tensor &down = operands.tensor({"lora_a", index}),
                 &up = operands.tensor({"lora_b", index});
    a = down.data;
    b = up.data;
    dtype = down.dtype;
    slots = down.shape[0];
    max_rank = up.width;
    ranks = operands.vector<int32_t>({"lora_ranks", index}, slots);
    operands.require((dtype == DType::float32 || dtype == DType::bfloat16) && up.dtype == dtype &&
                         max_rank % kStrip == 0 && down.width == depth &&
                         down.rows == slots * max_rank && up.rows == slots * columns,
                     "the adapters' matrices do not match their layer");
  }

  int64_t strips(int64_t slot) const { return ceil_div(ranks[slot], kStrip); }
};

// One step's rows that have an adapter, in tiles that share one.
template <class Format>
class LoraStep {
 public:
  LoraStep(const Step& step, const int32_t* ids, const LoraLayer* layers, int layer_count)
      : layers_(layers), layer_count_(layer_count), max_rank_(layers[0].max_rank) {
    const Buckets by_id(step, "adapter id", ids, step.rows, layers[0].slots + 1);
    tiles_ = step.allocate<Tile>(step.rows);
    for (const auto* bucket = by_id.buckets; bucket < by_id.buckets + by_id.count; ++bucket) {
      if (bucket->key == 0) continue;  // The base model.
      for (int i = 0; i < layer_count; ++i)
        check_id("rank", layers[i].ranks[bucket->key - 1], max_rank_ + 1);
      const RowTiles cut(bucket->size);
      for (int64_t i = 0; i < cut.count; ++i) {
        tiles_[count_++] = {bucket->key - 1, by_id.items + bucket->first + cut.first_row(i),
                            cut.rows_in(i)};
      }
    }
    inputs_ = step.allocate<Inputs>(step.pool.size() * kTileRows * layers[0].depth / kGroup);
    shrunk_ = step.allocate<Input>(count_ * layer_count * max_rank_ * kTileRows);
  }

  int64_t tile_count() const { return count_; }

  // x · A for one tile and every layer. `row_reader(row)` gives what `narrow_row` takes.
  template <class RowReader>
  void shrink(int64_t index, int thread, const RowReader& row_reader) const {
    const Tile& tile = tiles_[index];
    const int64_t groups = layers_[0].depth / kGroup;
    Inputs* inputs = inputs_ + thread * kTileRows * groups;
    for (int row = 0; row < tile.height; ++row)
      narrow_row(inputs + row, tile.height, groups, row_reader(tile.rows[row]));
    for (int i = 0; i < layer_count_; ++i) {
      for (int64_t strip = 0; strip < layers_[i].strips(tile.slot); ++strip) {
        const std::byte* a =
            layers_[i].a + (tile.slot * max_rank_ + strip * kStrip) * layers_[i].depth * kSize;
        with_height(tile.height, [&]<int Rows>() {
          shrink_strip<Rows>(inputs, a, groups, shrunk(index, i) + strip * Rows * kStrip);
        });
      }
    }
  }

  // Adds one panel of a layer's update to `sums`, which are those of that many rows from `first`.
  void expand(int i, int64_t panel, int64_t first, int64_t rows, PanelRow* sums) const {
    const LoraLayer& layer = layers_[i];
    for (int64_t index = 0; index < count_; ++index) {
      const Tile& tile = tiles_[index];
      if (tile.rows[0] >= first + rows || tile.rows[tile.height - 1] < first) continue;
      const std::byte* b =
          layer.b + (tile.slot * layer.columns + panel * kPanel) * max_rank_ * kSize;
      alignas(kCacheLine) PanelRow updates[kTileRows];
      with_height(tile.height, [&]<int Rows>() {
        expand_tile<Rows>(shrunk(index, i), b, layer.strips(tile.slot), updates);
      });
      for (int member = 0; member < tile.height; ++member) {
        const int64_t row = tile.rows[member] - first;
        if (row < 0 || row >= rows) continue;
        NPU_UNROLL for (int column = 0; column < kPanel; column += kLanes)
          store(&sums[row][column], load(&sums[row][column]) + load(&updates[member][column]));
      }
    }
  }

 private:
  using Input = typename Format::Input;
  using Inputs = FloatInputs<Format>;
  static constexpr int kSize = sizeof(typename Format::Stored);

  struct Tile {
    int64_t slot;
    const int64_t* rows;  // In order.
    int height;
  };

  // [strip][row][kStrip]
  Input* shrunk(int64_t tile, int layer) const {
    return shrunk_ + (tile * layer_count_ + layer) * max_rank_ * kTileRows;
  }

  template <int Rows>
  static void shrink_strip(const Inputs* inputs, const std::byte* a, int64_t groups, Input* out) {
    constexpr int kVectors = min(kStrip / kLanes, 2), kAheadBytes = 4096;
    for (int first = 0; first < kStrip; first += kVectors * kLanes) {
      Vec sums[Rows][kVectors] = {};
      for (int64_t group = 0; group < groups; ++group) {
        const std::byte* columns[kVectors];
        NPU_UNROLL for (int v = 0; v < kVectors; ++v) {
          columns[v] = a + group * kGroup * kStrip * kSize + (first + v * kLanes) * 4;
        }
        const auto fetch = [&](int step) {
          prefetch(columns[0] + kAheadBytes + step * kStripStepBytes);
        };
        accumulate<Format, kGroup, kStripStepBytes>(sums, inputs[group * Rows].values, columns,
                                                    fetch);
      }
      NPU_UNROLL for (int row = 0; row < Rows; ++row) {
        NPU_UNROLL for (int v = 0; v < kVectors; ++v)
          Format::narrow(out + row * kStrip + first + v * kLanes, sums[row][v]);
      }
    }
  }

  template <int Rows>
  void expand_tile(const Input* shrunk, const std::byte* b, int64_t strips,
                   PanelRow* updates) const {
    constexpr int kVectors = kPassVectors<Rows>;
    const int64_t strip_bytes = kStrip * max_rank_ * kSize;
    for (int first = 0; first < kPanel; first += kVectors * kLanes) {
      Vec sums[Rows][kVectors] = {};
      for (int64_t strip = 0; strip < strips; ++strip) {
        const std::byte* columns[kVectors];
        NPU_UNROLL for (int v = 0; v < kVectors; ++v) {
          const int column = first + v * kLanes;
          columns[v] = b + column / kStrip * strip_bytes + strip * kStrip * kStrip * kSize +
                       column % kStrip * 4;
        }
        const auto fetch_next_panel = [&](int step) {
          for (int v = 0; v < kVectors; v += kStrip / kLanes) {
            prefetch(columns[v] + kPanel / kStrip * strip_bytes + step * kStripStepBytes);
          }
        };
        accumulate<Format, kStrip, kStripStepBytes>(sums, shrunk + strip * Rows * kStrip, columns,
                                                    fetch_next_panel);
      }
      store_sums(&updates[0][first], kPanel, sums);
    }
  }

  const LoraLayer* layers_;
  int layer_count_;
  int64_t max_rank_, count_ = 0;
  Tile* tiles_;
  Inputs* inputs_;
  Input* shrunk_;
};

// Stands in when no row has an adapter.
struct NoLora {
  int64_t tile_count() const { return 0; }
  void shrink(int64_t, int, const auto&) const {}
  void expand(int, int64_t, int64_t, int64_t, PanelRow*) const {}
};

}  // namespace npu::NPU_ISA

// A band of rows times a panel, on Intel's matrix unit.
//
// It reads past the end of a band's last tile, if that is lower than the rest, and may write there.
#pragma once

#include "kernels/product.h"
#include "simd/amx.h"

namespace npu::NPU_ISA {

// Two tiles of rows at a time share the weights' loads. Any height takes this path, since the
// matrix unit rounds its sums in a way of its own.
inline void multiply_pairs_on_amx(const Panels& weight, const std::byte* panel, const Band& band,
                                  PanelRow* sums) {
  using Inputs = BFloat16::Inputs;
  constexpr int kBytes = kGroupBytes<BFloat16>;
  const int height = band.tiles.height, passes = ceil_div(band.count, 2);
  const tmm::Tiles tiles(height, sizeof(Inputs));
  Prefetcher fetch_ahead{panel + (passes == 1 ? 4 * kBytes : weight.panel_bytes),
                         static_cast<int>(ceil_div(kBytes / kCacheLine, passes))};
  const auto pass = [&]<int Count>(int64_t first) NPU_ALWAYS {
    const Inputs* inputs[Count];
    int rows[Count];
    for (int i = 0; i < Count; ++i) {
      inputs[i] = band.tile<Inputs>(first + i);
      rows[i] = band.rows_in(first + i);
    }
    unroll<0, 2 * Count>([]<int Sums>() NPU_ALWAYS { tmm::clear<Sums>(); });
    for (int64_t group = 0; group < weight.groups; ++group) {
      unroll<0, 2 * Count>([&]<int Sums>() NPU_ALWAYS {
        constexpr int kTile = Sums / 2, kHalf = Sums % 2;
        if constexpr (kHalf == 0)
          tmm::load<tmm::kInputs + kTile>(inputs[kTile] + group * rows[kTile], sizeof(Inputs));
        if constexpr (kTile == 0)
          tmm::load<tmm::kWeights + kHalf>(panel + group * kBytes + kHalf * 64, kStepBytes);
        tmm::add_pairs<Sums, tmm::kInputs + kTile, tmm::kWeights + kHalf>();
      });
      fetch_ahead();
    }
    unroll<0, 2 * Count>([&]<int Sums>() NPU_ALWAYS {
      tmm::store<Sums>(&sums[(first + Sums / 2) * height][Sums % 2 * kLanes], sizeof *sums);
    });
  };
  for (int64_t first = 0; first + 1 < band.count; first += 2) pass.template operator()<2>(first);
  if (band.count % 2) pass.template operator()<1>(band.count - 1);
}

// sums += inputs[groups][rows] · signed groups, for the vector at `column`. The sums of bytes are
// exact and are scaled as in group_product.h, so a row's result is the same on either path.
template <class Group>
[[gnu::noinline]] void multiply_bytes_on_amx(const typename Group::Inputs* inputs, int rows,
                                             const Group* groups, int count, int64_t column,
                                             Prefetcher& fetch_ahead, PanelRow* sums) {
  constexpr int kParts = Group::kParts, kAhead = 2;  // The matrix unit keeps so many parts ahead.
  alignas(kCacheLine) Ints whole[4][tmm::kRows];
  Vec totals[tmm::kRows];
  NPU_UNROLL for (int row = 0; row < tmm::kRows; ++row)
    totals[row] = row < rows ? load(&sums[row][column]) : Vec{};
  const int parts = count * kParts;
  const auto load_part = [&]<int Turn>(int part) NPU_ALWAYS {
    constexpr int kDepth = Turn % kParts * kGroup / kParts;
    const auto* own = inputs + part / kParts * rows;
    tmm::load<tmm::kInputs + Turn % 2>(own->values + kDepth, sizeof *inputs);
    tmm::load<tmm::kWeights + Turn % 2>(&groups[part / kParts].quads[kDepth / 4][column],
                                        kStepBytes);
    NPU_UNROLL for (size_t i = 0; i < tmm::kRows * sizeof *own; i += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const std::byte*>(own + 3 * rows) + i);
  };
  load_part.template operator()<0>(0);
  for (int first = 0; first < parts + kAhead + 1; first += 4) {
    unroll<0, 4>([&]<int Turn>() NPU_ALWAYS {
      if (const int part = first + Turn; part < parts) {
        tmm::clear<Turn>();
        tmm::add_bytes<Turn, tmm::kInputs + Turn % 2, tmm::kWeights + Turn % 2>();
        if (part + 1 < parts) load_part.template operator()<Turn + 1>(part + 1);
        fetch_ahead();
      }
      if (const unsigned part = first + Turn - 1; part < unsigned(parts))
        tmm::store<(Turn + 3) % 4>(whole[(Turn + 3) % 4], sizeof(Ints));
      if (const unsigned part = first + Turn - 1 - kAhead; part < unsigned(parts)) {
        const Group& group = groups[part / kParts];
        const auto* own = inputs + part / kParts * rows;
        const Vec scale = group.scale(column, part % kParts);
        NPU_UNROLL for (int row = 0; row < tmm::kRows; ++row) {
          const Vec sum = to_floats(whole[(Turn + 3 - kAhead) % 4][row]);
          totals[row] = fma(sum, scale * own[row].scale, totals[row]);
          if constexpr (Group::kHasMinimum)
            totals[row] = fma(group.shift(column), splat(own[row].sum), totals[row]);
        }
      }
    });
  }
  NPU_UNROLL for (int row = 0; row < tmm::kRows; ++row) {
    if (row < rows) store(&sums[row][column], totals[row]);
  }
}

template <class Format>
void unpack_and_multiply_on_amx(const Panels& weight, const std::byte* panel, const Band& band,
                                PanelRow* sums) {
  using Group = UnpackedGroup<typename Format::Inputs, 0, Format::kParts, Format::kHasMinimum>;
  constexpr int64_t kSlab = 32;
  Group slab[kSlab];
  const tmm::Tiles tiles(tmm::kRows, kGroup / Format::kParts);
  const int64_t calls = band.count * kPanel / kLanes * Format::kParts;  // For each group.
  for (int64_t first = 0; first < weight.groups; first += kSlab) {
    const int64_t count = min(kSlab, weight.groups - first);
    for (int64_t i = 0; i < count; ++i)
      slab[i].set(PackedGroup<Format>(weight.layout, panel, first + i));
    Prefetcher fetch_ahead{panel + (first + kSlab) * weight.group_bytes,
                           static_cast<int>(ceil_div(weight.group_bytes, calls * kCacheLine))};
    for (int64_t tile = 0; tile < band.count; ++tile) {
      const int rows = band.rows_in(tile);
      const auto* inputs = band.tile<typename Format::Inputs>(tile) + first * rows;
      for (int64_t column = 0; column < kPanel; column += kLanes)
        multiply_bytes_on_amx(inputs, rows, slab, count, column, fetch_ahead,
                              sums + tile * band.tiles.height);
    }
  }
}

}  // namespace npu::NPU_ISA

// Tiles of rows times a panel, compiled for each format and each height of tile.
#include "kernels/product.h"

#include "kernels/group_product.h"
#ifdef NPU_AMX
#include "kernels/amx_product.h"
#endif

namespace npu::NPU_ISA {
namespace {

template <class Format>
bool has_format(const Tensor& packed) {
  if constexpr (kQuantized<Format>)
    return packed.dtype == DType::uint8 && Format::matches(packed.quantization);
  else
    return packed.dtype == (std::is_same_v<Format, Float32> ? DType::float32 : DType::bfloat16);
}

// Each kind of weights adds one of its groups to a tile's `totals`, from `column` on.
template <class Format>
struct FloatWeights {
  using Inputs = typename Format::Inputs;
  const std::byte* panel;

  template <int Rows, int Vectors>
  NPU_INLINE void add(Vec (&totals)[Rows][Vectors], const Inputs* inputs, int64_t group,
                      int64_t column) const {
    const std::byte* columns[Vectors];
    NPU_UNROLL for (int v = 0; v < Vectors; ++v)
      columns[v] = panel + group * kGroupBytes<Format> + (column + v * kLanes) * 4;
    accumulate<Format, kGroup, kStepBytes>(totals, inputs->values, columns, [](int) {});
  }
};

template <class Format>
struct PackedWeights {
  using Inputs = typename Format::Inputs;
  const BlockLayout& layout;
  const std::byte* panel;

  template <int Rows, int Vectors>
  NPU_INLINE void add(Vec (&totals)[Rows][Vectors], const Inputs* inputs, int64_t number,
                      int64_t column) const {
    const PackedGroup<Format> group(layout, panel, number);
    if constexpr (Format::kCodes != Codes::e4m3) {
      add_group(totals, inputs, group, column);
    } else {  // Widened and scaled in registers.
      Vec scales[Vectors];
      NPU_UNROLL for (int v = 0; v < Vectors; ++v)
        scales[v] = group.scale(column + v * kLanes, 0) * group.kFloatFactor;
      for (int depth = 0; depth < kGroup; ++depth) {
        NPU_UNROLL for (int v = 0; v < Vectors; ++v) {
          const Vec weights = group.float_levels(column + v * kLanes, depth) * scales[v];
          NPU_UNROLL for (int row = 0; row < Rows; ++row)
            totals[row][v] = Float32::dot(totals[row][v], weights, inputs[row].values + depth);
        }
      }
    }
  }
};

template <class Group>
struct UnpackedWeights {
  using Inputs = typename Group::Inputs;
  const Group* groups;

  template <int Rows, int Vectors>
  NPU_INLINE void add(Vec (&totals)[Rows][Vectors], const Inputs* inputs, int64_t group,
                      int64_t column) const {
    add_group(totals, inputs, groups[group], column);
  }
};

// sums += `Rows` of inputs[groups][height] · weights. Meanwhile that many `lines` from `ahead` on
// are fetched.
template <int Rows, class Weights>
[[gnu::noinline]] void multiply(const typename Weights::Inputs* inputs, int height,
                                const Weights weights, int64_t groups, const std::byte* ahead,
                                int lines, PanelRow* sums) {
  constexpr int kVectors = kPassVectors<Rows>, kColumns = kVectors * kLanes;
  Prefetcher fetch_ahead{ahead, static_cast<int>(ceil_div(lines, kPanel / kColumns))};
  for (int64_t column = 0; column < kPanel; column += kColumns) {
    asm("" : "+r"(column));  // So that the passes share one copy of the code.
    Vec totals[Rows][kVectors];
    NPU_UNROLL for (int i = 0; i < Rows * kVectors; ++i)
      totals[i / kVectors][i % kVectors] =
          load(&sums[i / kVectors][column + i % kVectors * kLanes]);
    for (int64_t group = 0; group < groups; ++group) {
      fetch_ahead();
      weights.add(totals, inputs + group * height, group, column);
    }
    store_sums(&sums[0][column], kPanel, totals);
  }
}

// Passes each tile of the band over some groups of weights. The tiles share out the fetching of as
// many groups from `ahead` on.
template <class Weights>
void multiply_groups(const Band& band, const Weights& weights, int64_t first_group, int64_t groups,
                     const std::byte* ahead, int64_t group_bytes, PanelRow* sums) {
  const int64_t passes = band.count * ceil_div(band.tiles.height, kTileRows);
  const int lines = ceil_div(group_bytes, passes * kCacheLine);
  const int64_t pass_bytes = groups * group_bytes / passes;
  for (int64_t tile = 0; tile < band.count; ++tile) {
    const int height = band.rows_in(tile);
    const auto* inputs = band.tile<typename Weights::Inputs>(tile) + first_group * height;
    for (int row = 0; row < height; row += kTileRows, ahead += pass_bytes) {
      with_height(min(height - row, kTileRows), [&]<int Rows>() {
        multiply<Rows>(inputs + row, height, weights, groups, ahead, lines, sums);
        sums += Rows;
      });
    }
  }
}

// A slab at a time, which stays in the first-level cache while all the tiles read it.
template <class Format>
void unpack_and_multiply(const Panels& weight, const std::byte* panel, const Band& band,
                         PanelRow* sums) {
  constexpr int64_t kSlab = Format::kCodes == Codes::e4m3 ? 4 : 16;
  Unpacked<Format> slab[kSlab];
  for (int64_t first = 0; first < weight.groups; first += kSlab) {
    const int64_t groups = min(kSlab, weight.groups - first);
    for (int64_t i = 0; i < groups; ++i)
      slab[i].set(PackedGroup<Format>(weight.layout, panel, first + i));
    const std::byte* ahead = panel + (first + kSlab) * weight.group_bytes;
    const auto pass = [&](const auto& weights) {
      multiply_groups(band, weights, first, groups, ahead, weight.group_bytes, sums);
    };
    if constexpr (Format::kCodes == Codes::e4m3)
      pass(FloatWeights<Float32>{reinterpret_cast<const std::byte*>(slab)});
    else
      pass(UnpackedWeights<Unpacked<Format>>{slab});
  }
}

// More rows than this repay unpacking the weights. Plain bytes have little to unpack.
template <class Format>
constexpr int kMostPackedRows =
    Format::kCodes == Codes::uniform && Format::kBits == 8 ? 16 : kTileRows;

// One pass fetches just ahead of itself. Several share out the next panel, which comes next.
void multiply_in_place(const auto& weights, const Panels& layout, const Band& band,
                       PanelRow* sums) {
  constexpr int64_t kJustAhead = 4096;
  const int vectors = band.rows() <= 2 ? kPassVectors<2> : kPassVectors<kTileRows>;
  const bool is_one_pass = band.rows() <= kTileRows && vectors * kLanes == kPanel;
  const std::byte* ahead = weights.panel + (is_one_pass ? kJustAhead : layout.panel_bytes);
  multiply_groups(band, weights, 0, layout.groups, ahead, layout.group_bytes, sums);
}

}  // namespace

Panels::Panels(const Operands& operands, Operands::Name name, int64_t depth)
    : groups(ceil_div(depth, kGroup)) {
  const Tensor& packed = operands.tensor(name);
  data = packed.data;
  count = packed.rows;
  for (bool found = false; !found; format += !found) {
    operands.require(format < Formats::kCount, "a weight has a format that the device lacks");
    Formats::with(format, [&]<class Format>() { found = has_format<Format>(packed); });
  }
  Formats::with(format, [&]<class Format>() {
    input_kind = InputKinds::index_of<typename Format::Inputs>();
    if constexpr (kQuantized<Format>) {
      operands.require(groups % Format::kBlockGroups == 0,
                       "a weight's blocks do not fill its rows");
      layout.describe<Format>(packed.quantization);
      panel_bytes = groups / Format::kBlockGroups * layout.bytes;
    } else {
      panel_bytes = groups * kGroupBytes<Format>;
    }
  });
  operands.require(packed.bytes == count * panel_bytes, "a weight is not packed for this depth");
  group_bytes = panel_bytes / groups;
}

void multiply_band(const Panels& weight, int64_t number, const Band& band, PanelRow* sums) {
  const std::byte* panel = weight[number];
  Formats::with(weight.format, [&]<class Format>() {
#ifdef NPU_AMX
    if constexpr (kOnAmx<Format>) return multiply_pairs_on_amx(weight, panel, band, sums);
#endif
    std::memset(sums, 0, band.rows() * sizeof *sums);
    if constexpr (!kQuantized<Format>)
      multiply_in_place(FloatWeights<Format>{panel}, weight, band, sums);
    else if (band.rows() <= kMostPackedRows<Format>)
      multiply_in_place(PackedWeights<Format>{weight.layout, panel}, weight, band, sums);
#ifdef NPU_AMX
    else if constexpr (Format::kCodes != Codes::e4m3)
      unpack_and_multiply_on_amx<Format>(weight, panel, band, sums);
#endif
    else
      unpack_and_multiply<Format>(weight, panel, band, sums);
  });
}

}  // namespace npu::NPU_ISA

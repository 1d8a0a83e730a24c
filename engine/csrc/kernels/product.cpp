// A tile of rows times a panel, compiled for each format and each height of tile.
#include "kernels/product.h"

namespace npu::NPU_ISA {
namespace {

template <class Format>
bool has_format(const Tensor& packed) {
  if constexpr (kQuantized<Format>)
    return packed.dtype == DType::uint8 && Format::matches(packed.quantization);
  else
    return packed.dtype == (std::is_same_v<Format, Float32> ? DType::float32 : DType::bfloat16);
}

// Each `add_products` adds one pass over a panel to `totals`. `inputs` is [groups][Rows].
template <class Format, int Rows, int Vectors>
  requires(!kQuantized<Format>)
NPU_INLINE void add_products(Vec (&totals)[Rows][Vectors], const FloatInputs<Format>* inputs,
                             const Panels& weight, const std::byte* panel, int column,
                             Prefetcher& fetch_ahead) {
  for (int64_t group = 0; group < weight.groups; ++group) {
    fetch_ahead();
    const std::byte* columns[Vectors];
    NPU_UNROLL for (int v = 0; v < Vectors; ++v) {
      columns[v] = panel + group * kGroupBytes<Format> + (column + v * kLanes) * 4;
    }
    accumulate<Format, kGroup, kStepBytes>(totals, inputs[group * Rows].values, columns,
                                           [](int) {});
  }
}

// FP8 weights are widened and scaled in registers.
template <class Format, int Rows, int Vectors>
  requires kQuantized<Format>
NPU_INLINE void add_products(Vec (&totals)[Rows][Vectors], const FloatInputs<Float32>* inputs,
                             const Panels& weight, const std::byte* panel, int column,
                             Prefetcher& fetch_ahead) {
  for (int64_t group = 0; group < weight.groups; ++group, inputs += Rows) {
    fetch_ahead();
    const Block<Format> block(weight.layout, panel + group * weight.layout.bytes);
    Vec scales[Vectors];
    NPU_UNROLL for (int v = 0; v < Vectors; ++v)
      scales[v] = block.block_scale(column + v * kLanes) * block.kFloatFactor;
    _Pragma("GCC unroll 4") for (int depth = 0; depth < kGroup; ++depth) {
      NPU_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Vec weights = block.float_levels(column + v * kLanes, depth) * scales[v];
        NPU_UNROLL for (int row = 0; row < Rows; ++row)
          totals[row][v] = fma(weights, splat(inputs[row].values[depth]), totals[row][v]);
      }
    }
  }
}

// The products under one scale are summed exactly, in registers, and then scaled.
template <class Format, int Rows, int Vectors, class Inputs>
NPU_INLINE void add_part(Vec (&totals)[Rows][Vectors], const Inputs* inputs,
                         const Block<Format>& block, const Vec (&block_scales)[Vectors], int column,
                         int group, int part) {
  using Product = typename Inputs::Product;
  constexpr int kQuads = kGroup / 4 / Format::kParts;
  typename Product::Sum sums[Rows][Vectors];
  NPU_UNROLL for (int row = 0; row < Rows; ++row) {
    NPU_UNROLL for (int v = 0; v < Vectors; ++v)
      sums[row][v] = inputs[row].template start<Format::kOffset>(part) - typename Product::Sum{};
  }
  NPU_UNROLL for (int quad = part * kQuads; quad < (part + 1) * kQuads; ++quad) {
    typename Product::Weights weights[Vectors];
    NPU_UNROLL for (int v = 0; v < Vectors; ++v)
      weights[v] = Product::unpack(block.quad(column + v * kLanes, group, quad));
    NPU_UNROLL for (int row = 0; row < Rows; ++row) {
      NPU_UNROLL for (int v = 0; v < Vectors; ++v)
        sums[row][v] = Product::dot(sums[row][v], weights[v], inputs[row].values + quad * 4);
    }
  }
  NPU_UNROLL for (int v = 0; v < Vectors; ++v) {
    const Vec scale = block.scale(block_scales[v], column + v * kLanes, group, part);
    Vec shift{};  // What each weight has besides its scaled level.
    if constexpr (Format::kHasMinimum) {
      shift = -block.minimum(block_scales[v], column + v * kLanes, group);
      if constexpr (Format::kOffset != 0) shift = fma(scale, splat(Format::kOffset), shift);
    }
    NPU_UNROLL for (int row = 0; row < Rows; ++row) {
      Vec& total = totals[row][v];
      total = fma(Product::total(sums[row][v]), scale * inputs[row].scale, total);
      if constexpr (Format::kHasMinimum) total = fma(shift, splat(inputs[row].totals.sum), total);
    }
  }
}

template <class Format, int Rows, int Vectors, bool Small>
NPU_INLINE void add_products(Vec (&totals)[Rows][Vectors], const QuantizedInputs<Small>* inputs,
                             const Panels& weight, const std::byte* panel, int column,
                             Prefetcher& fetch_ahead) {
  for (const std::byte* end = panel + weight.panel_bytes; panel < end;
       panel += weight.layout.bytes) {
    const Block<Format> block(weight.layout, panel);
    Vec scales[Vectors];
    NPU_UNROLL for (int v = 0; v < Vectors; ++v)
      scales[v] = block.block_scale(column + v * kLanes);
    _Pragma("GCC unroll 1") for (int group = 0; group < Format::kBlockGroups; ++group) {
      fetch_ahead();
      NPU_UNROLL for (int part = 0; part < Format::kParts; ++part)
        add_part(totals, inputs, block, scales, column, group, part);
      inputs += Rows;
    }
  }
}

template <class Format, int Rows>
[[gnu::noinline]] void multiply(const typename Format::Inputs* inputs, const Panels& weight,
                                const std::byte* panel, Prefetcher fetch_ahead, TileSums& out) {
  constexpr int kVectors = kPassVectors<Rows>;
  _Pragma("GCC unroll 1") for (int column = 0; column < kPanel; column += kVectors * kLanes) {
    Vec totals[Rows][kVectors] = {};
    add_products<Format>(totals, inputs, weight, panel, column, fetch_ahead);
    store_sums(&out[0][column], kPanel, totals);
  }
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
  group_lines = ceil_div(panel_bytes, groups * kCacheLine);
}

void multiply_tile(const Panels& weight, int64_t panel, const NarrowedRows& inputs,
                   int64_t first_row, const RowTiles& tiles, int64_t tile, int64_t run,
                   TileSums& sums) {
  constexpr int64_t kStreamAheadBytes = 4096;  // When a single pass reads the panel.
  Formats::with(weight.format, [&]<class Format>() {
    with_height(tiles.rows_in(tile), [&]<int Rows>() {
      // The tiles of one panel share out the fetching of the next, which this thread takes next.
      constexpr int kPasses = kPanel / (kPassVectors<Rows> * kLanes);
      const int lines = ceil_div(weight.group_lines, run * kPasses);
      const int64_t ahead = run * kPasses == 1
                                ? kStreamAheadBytes
                                : weight.panel_bytes + tile % run * weight.panel_bytes / run;
      multiply<Format, Rows>(
          inputs.tile<typename Format::Inputs>(first_row + tiles.first_row(tile)), weight,
          weight[panel], {weight[panel] + ahead, lines}, sums);
    });
  });
}

}  // namespace npu::NPU_ISA

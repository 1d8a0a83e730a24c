// A weight matrix [columns, depth] as npu_engine/device/panels.py packs it:
//
//   [columns / kPanel][depth / kGroup] groups, each of
//       [kPanel] bfloat16 scales, if the format is quantized
//       [kGroup / kLaneDepth][kPanel] lanes
//
// A product reads a panel from end to end. Both sizes are padded with zeros.
#pragma once

#include "kernels/tile.h"
#include "operands.h"

namespace npu::NPU_ISA {

constexpr int kStepBytes = kPanel * 4;

template <class Format>
constexpr int kScaleBytes = kQuantized<Format> ? kPanel * 2 : 0;

template <class Format>
constexpr int kGroupBytes = kScaleBytes<Format> + kGroup / Format::kLaneDepth * kStepBytes;

// Calls `body.template operator()<Format>()` for the format that a packed tensor's dtype stands
// for.
template <class Body>
NPU_INLINE void with_format(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::float32:
      return body.template operator()<Float32>();
    case DType::bfloat16:
      return body.template operator()<BFloat16>();
    case DType::int8:
      return body.template operator()<Int8>();
    case DType::uint8:
      return body.template operator()<Int4>();
    default:
      return;
  }
}

struct Panels {
  const std::byte* data = nullptr;
  DType dtype{};
  int64_t count = 0, groups = 0, panel_bytes = 0;

  Panels() = default;
  Panels(const Operands& operands, Operands::Name name, int64_t depth) {
    const Tensor& packed = operands.tensor(name);
    data = packed.data;
    dtype = packed.dtype;
    count = packed.rows;
    groups = ceil_div(depth, kGroup);
    with_format(dtype, [&]<class Format>() { panel_bytes = groups * kGroupBytes<Format>; });
    operands.require(packed.bytes == count * panel_bytes, "a weight is not packed for this depth");
  }

  const std::byte* operator[](int64_t panel) const { return data + panel * panel_bytes; }
};

using TileSums = float[kTileRows][kPanel];

// out = inputs · panel. `inputs` is [groups][Rows].
template <class Format, int Rows>
[[gnu::noinline]] void multiply(const FloatInputs<Format>* inputs, const std::byte* panel,
                                int64_t groups, Prefetcher fetch_ahead, TileSums& out) {
  constexpr int kVectors = kPassVectors<Rows>;
  for (int column = 0; column < kPanel; column += kVectors * kLanes) {
    Vec sums[Rows][kVectors] = {};
    for (int64_t group = 0; group < groups; ++group) {
      fetch_ahead();
      const std::byte* columns[kVectors];
      NPU_UNROLL for (int v = 0; v < kVectors; ++v) {
        columns[v] = panel + group * kGroupBytes<Format> + (column + v * kLanes) * 4;
      }
      accumulate<Format, kGroup, kStepBytes>(sums, inputs[group * Rows].values, columns,
                                             [](int) {});
    }
    store_sums(&out[0][column], kPanel, sums);
  }
}

// A group's products are summed exactly, in registers, and then scaled.
template <class Format, int Rows>
[[gnu::noinline]] void multiply(const QuantizedInputs* inputs, const std::byte* panel,
                                int64_t groups, Prefetcher fetch_ahead, TileSums& out) {
  constexpr int kVectors = kPassVectors<Rows>, kQuadsPerLane = Format::kLaneDepth / 4;
  for (int column = 0; column < kPanel; column += kVectors * kLanes) {
    Vec totals[Rows][kVectors] = {};
    for (int64_t group = 0; group < groups; ++group) {
      fetch_ahead();
      const QuantizedInputs* input = inputs + group * Rows;
      const std::byte* scales = panel + group * kGroupBytes<Format>;
      const std::byte* lanes = scales + kScaleBytes<Format> + column * 4;

      QuadSum sums[Rows][kVectors];
      NPU_UNROLL for (int row = 0; row < Rows; ++row) {
        NPU_UNROLL for (int v = 0; v < kVectors; ++v)
          sums[row][v] = input[row].start - QuadSum{};
      }
      NPU_UNROLL for (int quad = 0; quad < kGroup / 4; ++quad) {
        Quads weights[kVectors];
        NPU_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Bits packed =
              load<Bits>(lanes + quad / kQuadsPerLane * kStepBytes + v * sizeof(Bits));
          weights[v] = unpack_quads(Format::bytes(packed, quad % kQuadsPerLane));
        }
        NPU_UNROLL for (int row = 0; row < Rows; ++row) {
          NPU_UNROLL for (int v = 0; v < kVectors; ++v) {
            sums[row][v] = dot_quads(sums[row][v], weights[v], input[row].values + quad * 4);
          }
        }
      }
      NPU_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec weight_scales = load_bfloat16(scales + (column + v * kLanes) * 2);
        NPU_UNROLL for (int row = 0; row < Rows; ++row) {
          const Vec sum = __builtin_convertvector(sums[row][v], Vec);
          totals[row][v] = fma(sum, weight_scales * input[row].scale, totals[row][v]);
        }
      }
    }
    store_sums(&out[0][column], kPanel, totals);
  }
}

}  // namespace npu::NPU_ISA

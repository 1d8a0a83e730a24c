// A tile of rows times one group of quantized weights: exact sums of bytes, which are then scaled.
#pragma once

#include "kernels/quantized.h"

namespace npu::NPU_ISA {

// Where two tiles of values outnumber the registers, says which one gives way.
template <class T, int Rows, int Vectors>
NPU_INLINE void keep_in_memory(T (&values)[Rows][Vectors]) {
  if constexpr (2 * Rows * Vectors + 4 > kRegisters) asm volatile("" : "+m"(values));
}

// The sums over one of a group's `Parts`, for the vectors from `column` on.
template <int Parts, int Part, int Rows, int Vectors, class Sum, class Group>
NPU_INLINE void sum_part(Sum (&sums)[Rows][Vectors], const typename Group::Inputs* inputs,
                         const Group& group, int64_t column) {
  using Product = typename Group::Inputs::Product;
  constexpr int kQuads = kGroup / 4 / Parts;
  NPU_UNROLL for (int row = 0; row < Rows; ++row) {
    NPU_UNROLL for (int v = 0; v < Vectors; ++v)
      sums[row][v] = inputs[row].template start<Group::kOffset>(Part) - Sum{};
  }
  const auto quad = [&](int v, int index)
                        NPU_ALWAYS { return group.quad(column + v * kLanes, index); };
  if constexpr (requires { typename Product::Weights; }) {
    unroll<Part * kQuads, kQuads>([&]<int Quad>() NPU_ALWAYS {
      typename Product::Weights weights[Vectors];
      NPU_UNROLL for (int v = 0; v < Vectors; ++v)
        weights[v] = Product::unpack(quad(v, Quad));
      NPU_UNROLL for (int row = 0; row < Rows; ++row) {
        NPU_UNROLL for (int v = 0; v < Vectors; ++v)
          sums[row][v] = Product::template dot<Quad>(sums[row][v], weights[v], inputs[row].values);
      }
      if constexpr (2 * Rows * Vectors > kRegisters) forget_memory();
    });
  } else {
    Product::template add_quads<Part * kQuads, kQuads>(sums, inputs, quad);
  }
}

// totals += sum(row, v) · the scales of a group's `part`, plus what its minimums come to.
template <int Rows, int Vectors, class Group>
NPU_INLINE void add_scaled(Vec (&totals)[Rows][Vectors], const typename Group::Inputs* inputs,
                           const Group& group, int64_t column, int part, const auto& sum) {
  Vec scales[Vectors];
  NPU_UNROLL for (int v = 0; v < Vectors; ++v)
    scales[v] = group.scale(column + v * kLanes, part);
  NPU_UNROLL for (int row = 0; row < Rows; ++row) {
    NPU_UNROLL for (int v = 0; v < Vectors; ++v) {
      Vec& total = totals[row][v];
      total = fma(sum(row, v), scales[v] * inputs[row].scale, total);
      if constexpr (Group::kHasMinimum)
        total = fma(group.shift(column + v * kLanes), splat(inputs[row].sum), total);
    }
  }
  keep_in_memory(totals);
}

// totals += inputs[Rows] · a `PackedGroup` or an `UnpackedGroup`, for the vectors from `column` on.
template <int Rows, int Vectors, class Group>
NPU_INLINE void add_group(Vec (&totals)[Rows][Vectors], const typename Group::Inputs* inputs,
                          const Group& group, int64_t column) {
  using Product = typename Group::Inputs::Product;
  typename Product::Sum sums[Rows][Vectors];
  if constexpr (requires { inputs->steps; }) {
    const auto weighed = [&](int row, int v, int half) NPU_ALWAYS {
      return Product::weigh(sums[row][v], inputs[row].steps[half]);
    };
    Bits first_half[Rows][Vectors];
    sum_part<2, 0>(sums, inputs, group, column);
    NPU_UNROLL for (int i = 0; i < Rows * Vectors; ++i)
      first_half[i / Vectors][i % Vectors] = weighed(i / Vectors, i % Vectors, 0);
    keep_in_memory(first_half);
    sum_part<2, 1>(sums, inputs, group, column);
    add_scaled(totals, inputs, group, column, 0, [&](int row, int v) NPU_ALWAYS {
      return to_floats((Ints)(first_half[row][v] + weighed(row, v, 1)));
    });
  } else {
    unroll<0, Group::kParts>([&]<int Part>() NPU_ALWAYS {
      sum_part<Group::kParts, Part>(sums, inputs, group, column);
      add_scaled(totals, inputs, group, column, Part,
                 [&](int row, int v) NPU_ALWAYS { return Product::total(sums[row][v]); });
    });
  }
}

}  // namespace npu::NPU_ISA

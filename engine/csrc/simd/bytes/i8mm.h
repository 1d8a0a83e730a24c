// Byte products with Arm's USMMLA: two columns times two rows, eight deep, in one instruction.
#pragma once

namespace npu::NPU_ISA {

struct ByteProduct {
  using Input = int8_t;
  using Sum = Ints;

  NPU_INLINE static void store_inputs(Input* to, Ints value) { store_int8(to, value); }
  NPU_INLINE static int32_t start(int first, int second) { return first + second; }
  NPU_INLINE static Vec total(Sum sum) { return to_floats(sum); }

  // In place of the usual tile. An odd row out uses USDOT, whose sums are the same integers.
  template <int First, int Count, int Rows, int Vectors>
  NPU_INLINE static void add_quads(Sum (&sums)[Rows][Vectors], const auto* inputs,
                                   const auto& weights) {
    // Meanwhile two rows' sums are [column][row]: of the first two columns, and of the last two.
    NPU_UNROLL for (int row = 0; row + 1 < Rows; row += 2) {
      NPU_UNROLL for (int v = 0; v < Vectors; ++v)  // All columns start alike.
        sums[row][v] = sums[row + 1][v] = vzip1q_s32(sums[row][v], sums[row + 1][v]);
    }
    unroll<First / 2, Count / 2>([&]<int Octet>() NPU_ALWAYS {
      const auto sixteen = [&](int row) { return vld1q_s8(inputs[row].values + Octet / 2 * 16); };
      NPU_UNROLL for (int v = 0; v < Vectors; ++v) {
        const uint32x4_t first = weights(v, 2 * Octet), second = weights(v, 2 * Octet + 1);
        const auto left = (uint8x16_t)vzip1q_u32(first, second);
        const auto right = (uint8x16_t)vzip2q_u32(first, second);
        NPU_UNROLL for (int row = 0; row + 1 < Rows; row += 2) {
          const auto upper = (int64x2_t)sixteen(row), lower = (int64x2_t)sixteen(row + 1);
          const auto both =
              (int8x16_t)(Octet % 2 ? vzip2q_s64(upper, lower) : vzip1q_s64(upper, lower));
          sums[row][v] = vusmmlaq_s32(sums[row][v], left, both);
          sums[row + 1][v] = vusmmlaq_s32(sums[row + 1][v], right, both);
        }
        if constexpr (Rows % 2) {
          Sum& sum = sums[Rows - 1][v];
          sum = vusdotq_laneq_s32(sum, (uint8x16_t)first, sixteen(Rows - 1), Octet % 2 * 2);
          sum = vusdotq_laneq_s32(sum, (uint8x16_t)second, sixteen(Rows - 1), Octet % 2 * 2 + 1);
        }
      }
    });
    NPU_UNROLL for (int row = 0; row + 1 < Rows; row += 2) {
      NPU_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Sum left = sums[row][v], right = sums[row + 1][v];
        sums[row][v] = vuzp1q_s32(left, right);
        sums[row + 1][v] = vuzp2q_s32(left, right);
      }
    }
  }
};

using SmallProduct = ByteProduct;

}  // namespace npu::NPU_ISA

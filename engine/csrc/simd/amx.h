// Intel's matrix unit: eight tile registers, each of up to 16 rows of 64 bytes. Tiles 0 to 3 hold
// sums, 4 and 5 inputs, and 6 and 7 weights. They are not renamed, so kernels use them in turn.
//
// In assembly, because GCC 12's intrinsics do not say that they touch memory.
#pragma once

#include "simd/simd.h"

namespace npu::NPU_ISA::tmm {

constexpr int kRows = 16, kInputs = 4, kWeights = 6;

// Shapes the tiles while it lives. Other libraries shape them too, so none is left in place.
class Tiles {
 public:
  // A row of inputs has `depth_bytes`. Weights lie in lanes, as formats.h has them.
  NPU_INLINE Tiles(int rows, int depth_bytes) {
    struct alignas(64) {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t bytes[16] = {};
      uint8_t rows[16] = {};
    } shapes;
    for (int tile = 0; tile < 8; ++tile) {
      shapes.bytes[tile] = tile < kInputs || tile >= kWeights ? 64 : depth_bytes;
      shapes.rows[tile] = tile < kWeights ? rows : depth_bytes / 4;
    }
    asm volatile("ldtilecfg %0" ::"m"(shapes));
  }
  Tiles(const Tiles&) = delete;
  NPU_INLINE ~Tiles() { asm volatile("tilerelease"); }
};

template <int Tile>
NPU_INLINE void clear() {
  asm volatile("tilezero %%tmm%c0" ::"i"(Tile));
}

template <int Tile>
NPU_INLINE void load(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(Tile) : "memory");
}

template <int Tile>
NPU_INLINE void store(void* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1)" ::"r"(to), "r"(stride), "i"(Tile) : "memory");
}

// Of bfloat16 pairs, into float32 sums. Each row's sums depend on that row alone.
template <int Sums, int Inputs, int Weights>
NPU_INLINE void add_pairs() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Inputs), "i"(Weights));
}

// Of signed bytes, into exact sums.
template <int Sums, int Inputs, int Weights>
NPU_INLINE void add_bytes() {
  asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Inputs), "i"(Weights));
}

// out[row][Count · 16] = the sum over `steps` of inputs[step][row] · weights(step, tile).
template <int Count>
NPU_INLINE void multiply(const uint16_t* inputs, int rows, int depth, int64_t steps,
                         const auto& weights, int64_t weight_stride, float* out, int64_t width) {
  unroll<0, Count>([]<int Sums>() NPU_ALWAYS { clear<Sums>(); });
  const auto add_step = [&]<int Inputs>(int64_t step) NPU_ALWAYS {
    load<Inputs>(inputs + step * rows * depth, depth * sizeof *inputs);
    unroll<0, Count>([&]<int Sums>() NPU_ALWAYS {
      load<kWeights + Sums % 2>(weights(step, Sums), weight_stride);
      add_pairs<Sums, Inputs, kWeights + Sums % 2>();
    });
  };
  for (int64_t step = 0; step < steps; step += 2) {
    add_step.template operator()<kInputs>(step);
    if (step + 1 < steps) add_step.template operator()<kInputs + 1>(step + 1);
  }
  unroll<0, Count>([&]<int Sums>() NPU_ALWAYS { store<Sums>(out + Sums * kLanes, width * 4); });
}

}  // namespace npu::NPU_ISA::tmm

// Multiplies each head of a row by a small float32 matrix of its own.
#include "kernels/kernels.h"
#include "simd/simd.h"

namespace npu::NPU_ISA {
namespace {

class LinearByHead final : public Kernel {
 public:
  explicit LinearByHead(const Operands& operands)
      : Kernel(operands.tensor("x").rows),
        x_(operands.matrix<float>("x")),
        weight_(operands.matrix<float>("weight", x_.width)),
        heads_(operands.tensor("weight").shape[0]),
        out_(operands.matrix<float>("out", x_.rows, heads_ * weight_.width)) {
    operands.require(operands.tensor("weight").rank == 3 && heads_ > 0,
                     "the weight must be [heads, depth, columns]");
  }

  void run(const Step& step) const override {
    const int64_t tiles = ceil_div(step.rows, int64_t{kRows});
    step.parallel(heads_ * tiles, [&](int64_t task, int) {
      const int64_t first = task % tiles * kRows;
      multiply(task / tiles, first, min(step.rows - first, int64_t{kRows}));
    });
  }

 private:
  static constexpr int kRows = 8;

  void multiply(int64_t head, int64_t first, int64_t rows) const {
    const int64_t depth = x_.width / heads_, columns = weight_.width;
    const float* inputs[kRows];  // A short tile repeats its last row.
    for (int64_t r = 0; r < kRows; ++r) inputs[r] = x_[first + min(r, rows - 1)];
    for (int64_t column = 0; column < columns; column += kLanes) {
      Vec sums[kRows] = {};
      for (int64_t i = head * depth; i < (head + 1) * depth; ++i) {
        const Vec weights = load_first(weight_[i] + column, columns - column);
        NPU_UNROLL for (int r = 0; r < kRows; ++r)
          sums[r] = fma(splat(inputs[r][i]), weights, sums[r]);
      }
      for (int64_t r = 0; r < rows; ++r)
        store_first(out_[first + r] + head * columns + column, sums[r], columns - column);
    }
  }

  Matrix<float> x_, weight_;
  int64_t heads_;
  Matrix<float> out_;
};

}  // namespace

Kernel* make_linear_by_head(const Operands& operands) { return new LinearByHead(operands); }

}  // namespace npu::NPU_ISA

// Rotary position embedding: the angles once a step, and the rotation once a layer.
#include "kernels/rotary.h"

#include "kernels/kernels.h"

namespace npu::NPU_ISA {
namespace {

class RotaryAngles final : public Kernel {
 public:
  explicit RotaryAngles(const Operands& operands)
      : Kernel(operands.tensor("out").rows),
        frequencies_(operands.matrix<float>("frequencies", 1)),
        out_(operands.matrix<float>("out", kAny, 2 * frequencies_.width)),
        positions_(operands.vector<int32_t>("positions", out_.rows)),
        gain_(operands.number("gain")) {}

  void run(const Step& step) const override {
    constexpr int kSineCost = 16;  // In elementwise operations.
    const int64_t pairs = frequencies_.width;
    step.for_each_row(pairs * kSineCost, [&](int64_t row) {
      for (int64_t i = 0; i < pairs; ++i) {
        const float angle = positions_[row] * frequencies_.data[i];
        out_[row][i] = __builtin_cosf(angle) * gain_;
        out_[row][pairs + i] = __builtin_sinf(angle) * gain_;
      }
    });
  }

 private:
  Matrix<float> frequencies_, out_;
  const int32_t* positions_;
  float gain_;
};

class Rotary final : public Kernel {
 public:
  explicit Rotary(const Operands& operands)
      : Kernel(operands.tensor("x").rows),
        x_(operands.matrix<float>("x")),
        angles_(operands.matrix<float>("angles", x_.rows)),
        out_(operands.matrix<float>("out", x_.rows, x_.width)),
        head_dim_(operands.integer("head_dim")) {
    operands.require(
        angles_.width % 2 == 0 && angles_.width <= head_dim_ && x_.width % head_dim_ == 0,
        "head_dim must divide the width and cover the angles");
  }

  void run(const Step& step) const override {
    const int64_t pairs = angles_.width / 2;
    step.for_each_row(x_.width, [&](int64_t row) {
      for (int64_t head = 0; head < x_.width; head += head_dim_)
        rotate(x_[row] + head, head_dim_, angles_[row], pairs, out_[row] + head);
    });
  }

 private:
  Matrix<float> x_, angles_, out_;
  int64_t head_dim_;
};

}  // namespace

Kernel* make_rotary(const Operands& operands) { return new Rotary(operands); }
Kernel* make_rotary_angles(const Operands& operands) { return new RotaryAngles(operands); }

}  // namespace npu::NPU_ISA

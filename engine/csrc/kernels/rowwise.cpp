// Norms and elementwise ops, for where the compiler could not fuse them into a projection.
#include "kernels/rowwise.h"

#include "kernels/kernels.h"

namespace npu::NPU_ISA {
namespace {

// A kernel whose output has the shape of its operand `x`.
class RowKernel : public Kernel {
 protected:
  explicit RowKernel(const Operands& operands)
      : Kernel(operands.tensor("x").rows),
        x_(operands.matrix<float>("x")),
        out_(operands.matrix<float>("out", x_.rows, x_.width)) {}

  // out = value(x, read), where `read(matrix)` gives another operand's vector at the same place.
  template <class Value>
  void map(const Step& step, const Value& value) const {
    step.for_each_row(x_.width, [&](int64_t row) {
      for (int64_t i = 0; i < x_.width; i += kLanes) {
        const auto read = [&](const Matrix<float>& from) { return load_first(from[row] + i, x_.width - i); };
        store_first(out_[row] + i, value(read(x_), read), x_.width - i);
      }
    });
  }

  Matrix<float> x_, out_;
};

class Add final : public RowKernel {
 public:
  explicit Add(const Operands& operands)
      : RowKernel(operands), other_(operands.matrix<float>("other", x_.rows, x_.width)) {}

  void run(const Step& step) const override {
    map(step, [&](Vec x, const auto& read) { return x + read(other_); });
  }

 private:
  Matrix<float> other_;
};

class Activate final : public RowKernel {
 public:
  explicit Activate(const Operands& operands)
      : RowKernel(operands),
        activation_(read_activation(operands)),
        multiplier_(operands.optional_matrix<float>("multiplier", x_.rows, x_.width)) {}

  void run(const Step& step) const override {
    map(step, [&](Vec x, const auto& read) {
      const Vec activated = activate(activation_, x);
      return multiplier_ ? activated * read(multiplier_) : activated;
    });
  }

 private:
  Activation activation_;
  Matrix<float> multiplier_;
};

class RmsNorm final : public RowKernel {
 public:
  explicit RmsNorm(const Operands& operands)
      : RowKernel(operands),
        weight_(operands.matrix<float>("weight", 1, x_.width)),
        eps_(operands.number("eps")) {}

  void run(const Step& step) const override {
    step.for_each_row(x_.width, [&](int64_t row) {
      const int64_t width = weight_.width;
      const float scale = inverse_rms(x_[row], width, eps_);
      for (int64_t i = 0; i < width; i += kLanes) {
        const Vec x = load_first(x_[row] + i, width - i);
        store_first(out_[row] + i, x * scale * load_first(weight_.data + i, width - i), width - i);
      }
    });
  }

 private:
  Matrix<float> weight_;
  float eps_;
};

}  // namespace

Kernel* make_activate(const Operands& operands) { return new Activate(operands); }
Kernel* make_add(const Operands& operands) { return new Add(operands); }
Kernel* make_rms_norm(const Operands& operands) { return new RmsNorm(operands); }

}  // namespace npu::NPU_ISA

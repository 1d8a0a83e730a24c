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

  // out = value(x, row, read), where `read(matrix)` gives another operand's vector at the same
  // place.
  template <class Value>
  void map(const Step& step, const Value& value) const {
    step.for_each_row(x_.width, [&](int64_t row) {
      for (int64_t i = 0; i < x_.width; i += kLanes) {
        const auto read = [&](const Matrix<float>& from) {
          return load_first(from[row] + i, x_.width - i);
        };
        store_first(out_[row] + i, value(read(x_), row, read), x_.width - i);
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
    map(step, [&](Vec x, int64_t, const auto& read) { return x + read(other_); });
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
    map(step, [&](Vec x, int64_t, const auto& read) {
      const Vec activated = activate(activation_, x);
      return multiplier_ ? activated * read(multiplier_) : activated;
    });
  }

 private:
  Activation activation_;
  Matrix<float> multiplier_;
};

// Normalizes each run of the weight's length: a whole row, or each head of it.
class Normalize final : public RowKernel {
 public:
  explicit Normalize(const Operands& operands)
      : RowKernel(operands), norm_(operands, "weight", "bias", operands.tensor("weight").width) {
    operands.require(x_.width % norm_.width == 0, "the weight's length must divide the width");
  }

  void run(const Step& step) const override {
    const int64_t width = norm_.width;
    step.for_each_row(x_.width, [&](int64_t row) {
      for (int64_t first = 0; first < x_.width; first += width) {
        const auto read = norm_.reader(x_[row] + first);
        for (int64_t i = 0; i < width; i += kLanes)
          store_first(out_[row] + first + i, read(i), width - i);
      }
    });
  }

 private:
  Norm norm_;
};

class Softcap final : public RowKernel {
 public:
  explicit Softcap(const Operands& operands) : RowKernel(operands), cap_(operands.number("cap")) {}

  void run(const Step& step) const override {
    map(step, [&](Vec x, int64_t, const auto&) { return softcap(x, cap_); });
  }

 private:
  float cap_;
};

class SigmoidGate final : public RowKernel {
 public:
  explicit SigmoidGate(const Operands& operands)
      : RowKernel(operands), gate_(operands.vector<float>("gate", x_.rows)) {}

  void run(const Step& step) const override {
    map(step, [&](Vec x, int64_t row, const auto&) { return x * sigmoid(splat(gate_[row])); });
  }

 private:
  const float* gate_;
};

}  // namespace

Kernel* make_activate(const Operands& operands) { return new Activate(operands); }
Kernel* make_add(const Operands& operands) { return new Add(operands); }
Kernel* make_norm(const Operands& operands) { return new Normalize(operands); }
Kernel* make_sigmoid_gate(const Operands& operands) { return new SigmoidGate(operands); }
Kernel* make_softcap(const Operands& operands) { return new Softcap(operands); }

}  // namespace npu::NPU_ISA

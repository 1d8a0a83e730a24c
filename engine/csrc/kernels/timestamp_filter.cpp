// Hides the tokens that a transcript may not take next.
#include "kernels/kernels.h"
#include "kernels/logits.h"

namespace npu::NPU_ISA {
namespace {

constexpr float kHidden = -1e30f;  // Finite, since sampling takes infinity for damage.

class TimestampFilter final : public Kernel {
 public:
  explicit TimestampFilter(const Operands& operands)
      : Kernel(operands.tensor("logits").rows),
        logits_(operands.matrix<float>("logits")),
        out_(operands.matrix<float>("out", capacity, logits_.width)),
        allowed_(operands.matrix<int32_t>("allowed", capacity, ceil_div(logits_.width, 32))),
        first_(operands.integer("first_timestamp")) {
    operands.require(first_ > 0 && first_ < logits_.width, "there must be text and timestamps");
  }

  void run(const Step& step) const override {
    const int64_t size = logits_.width;
    step.parallel(step.rows, [&](int64_t row, int) {
      float* out = out_[row];
      for (int64_t i = 0; i < size; i += kLanes) {
        const Vec logit = load_first(logits_[row] + i, size - i);
        store_first(out + i, bits_at(allowed_[row], i) ? logit : splat(kHidden), size - i);
      }
      if (sum_of_exp(out + first_, size - first_, largest(out, first_)) > 1) {
        for (int64_t i = 0; i < first_; i += kLanes)
          store_first(out + i, splat(kHidden), first_ - i);
      }
    });
  }

 private:
  Matrix<float> logits_, out_;
  Matrix<int32_t> allowed_;
  int64_t first_;
};

}  // namespace

Kernel* make_timestamp_filter(const Operands& operands) { return new TimestampFilter(operands); }

}  // namespace npu::NPU_ISA

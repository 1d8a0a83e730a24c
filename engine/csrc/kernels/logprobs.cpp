// The log-probability of each row's token, and of the most likely ones.
#include "kernels/kernels.h"
#include "kernels/logits.h"

namespace npu::NPU_ISA {
namespace {

class Logprobs final : public Kernel {
 public:
  explicit Logprobs(const Operands& operands)
      : Kernel(operands.tensor("logits").rows),
        logits_(operands.matrix<float>("logits")),
        tokens_(operands.vector<int32_t>("tokens", capacity)),
        wanted_(operands.vector<int32_t>("wanted", capacity)),
        chosen_(operands.vector<float>({"out", 0}, capacity)),
        top_ids_(operands.matrix<int32_t>({"out", 1}, capacity)),
        top_(operands.matrix<float>({"out", 2}, capacity, top_ids_.width)) {}

  void run(const Step& step) const override {
    int64_t* rows = step.allocate<int64_t>(step.rows);
    int64_t count = 0;
    for (int64_t row = 0; row < step.rows; ++row) {
      if (!wanted_[row]) continue;
      check_id("token id", tokens_[row], logits_.width);
      rows[count++] = row;
    }
    step.parallel(count, [&](int64_t index, int) { score(rows[index]); });
  }

 private:
  void score(int64_t row) const {
    const float* logits = logits_[row];
    const int64_t size = logits_.width;
    const float peak = largest(logits, size);
    const float log_total = __builtin_logf(sum_of_exp(logits, size, peak));
    rank(logits, size, top_ids_[row], top_[row], top_.width);
    for (int64_t i = 0; i < top_.width; ++i) top_[row][i] = top_[row][i] - peak - log_total;
    chosen_[row] = logits[tokens_[row]] - peak - log_total;
  }

  Matrix<float> logits_;
  const int32_t *tokens_, *wanted_;
  float* chosen_;
  Matrix<int32_t> top_ids_;
  Matrix<float> top_;
};

}  // namespace

Kernel* make_logprobs(const Operands& operands) { return new Logprobs(operands); }

}  // namespace npu::NPU_ISA

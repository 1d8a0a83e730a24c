// The softmax that attention never writes out, for the few heads and rows that someone watches.
#include "kernels/kernels.h"
#include "kernels/logits.h"
#include "kernels/partition.h"
#include "kernels/product.h"
#include "kernels/token_bias.h"

namespace npu::NPU_ISA {
namespace {

class AttentionWeights final : public Kernel {
 public:
  explicit AttentionWeights(const Operands& operands)
      : Kernel(operands.tensor("queries").rows),
        cache_(operands),
        queries_(operands.matrix<float>("queries", cache_.rows())),
        heads_(operands.matrix<int32_t>("heads", 1)),
        out_(operands.matrix<float>("out", queries_.rows)),
        wants_weights_(operands.vector<int32_t>("wants_weights", queries_.rows)),
        span_(out_.width / heads_.width),
        group_(queries_.width / (cache_.heads * cache_.head_dim)),
        scale_(operands.number("scale")),
        bias_(operands, group_ * cache_.heads),
        token_bias_(operands, queries_.rows, group_ * cache_.heads) {
    operands.require(group_ > 0, "it takes whole heads");
  }

  void run(const Step& step) const override {
    cache_.check(step.rows);
    token_bias_.check(cache_, step.rows);
    int64_t* rows = step.allocate<int64_t>(step.rows);
    int64_t count = 0;
    for (int64_t row = 0; row < step.rows; ++row) {
      check_id("position", cache_.kv_end(row), span_);
      if (wants_weights_[row]) rows[count++] = row;
    }
    for (int64_t i = 0; i < heads_.width; ++i)
      check_id("head", heads_.data[i], group_ * cache_.heads);
    cache_.with_format([&]<class Format>() {
      step.parallel(count * heads_.width, [&](int64_t task, int) {
        const int64_t row = rows[task % count], pick = task / count;
        weigh_keys<Format>(row, heads_.data[pick], out_[row] + pick * span_);
      });
    });
  }

 private:
  template <class Format>
  void weigh_keys(int64_t row, int64_t head, float* out) const {
    alignas(kCacheLine) FloatInputs<Format> query[kMaxHeadDim / kGroup];
    const float* wide = queries_[row] + head * cache_.head_dim;
    narrow_row(query, 1, cache_.padded_dim / kGroup,
               [&](int64_t i) { return load_first(wide + i, cache_.head_dim - i); });

    const int32_t end = cache_.kv_end(row) + 1;
    for (int32_t start = 0; start < end; start += kPartition) {
      alignas(kCacheLine) Scores scores;
      score<Format>(cache_, 1, query, Pages(cache_, cache_.table(row), head / group_, start, end),
                    false, scores);
      std::memcpy(out + start, scores[0], min(kPartition, end - start) * sizeof *out);
    }
    if (token_bias_) token_bias_.add(cache_, row, head, out, 0, end);
    if (bias_.table)
      bias_.apply(out, end, scale_, head, -int64_t{cache_.position(row)});
    else
      for (int32_t i = 0; i < end; ++i) out[i] *= scale_;

    const int32_t first = cache_.first_visible(row);
    const float peak = largest(out + first, end - first);
    const float total = sum_of_exp(out + first, end - first, peak);
    std::memset(out, 0, first * sizeof *out);
    for (int32_t i = first; i < end; i += kLanes)
      store_first(out + i, exp(load_first(out + i, end - i) - peak) / total, end - i);
    std::memset(out + end, 0, (span_ - end) * sizeof *out);
  }

  PagedCache cache_;
  Matrix<float> queries_;
  Matrix<int32_t> heads_;
  Matrix<float> out_;
  const int32_t* wants_weights_;
  int64_t span_, group_;
  float scale_;
  DistanceBias bias_;
  TokenBias token_bias_;
};

}  // namespace

Kernel* make_attention_weights(const Operands& operands) { return new AttentionWeights(operands); }

}  // namespace npu::NPU_ISA

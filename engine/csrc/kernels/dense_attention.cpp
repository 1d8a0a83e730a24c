// Attention in float32 with no cache, and with any bias on the scores.
#include "kernels/kernels.h"
#include "kernels/share.h"
#include "simd/simd.h"

namespace npu::NPU_ISA {
namespace {

constexpr int kColumns = 2 * kLanes;

// out[kTileRows][kColumns] = rows[kTileRows][depth] · panel[depth][kColumns]
void multiply(const float* const (&rows)[kTileRows], const float* panel, int64_t depth, float* out,
              int64_t out_stride) {
  Vec sums[kTileRows][2] = {};
  for (int64_t i = 0; i < depth; ++i) {
    const Vec low = load(panel + i * kColumns), high = load(panel + i * kColumns + kLanes);
    NPU_UNROLL for (int r = 0; r < kTileRows; ++r) {
      sums[r][0] = fma(splat(rows[r][i]), low, sums[r][0]);
      sums[r][1] = fma(splat(rows[r][i]), high, sums[r][1]);
    }
  }
  NPU_UNROLL for (int i = 0; i < 2 * kTileRows; ++i)
    store(out + i / 2 * out_stride + i % 2 * kLanes, sums[i / 2][i % 2]);
}

class DenseAttention final : public Kernel {
 public:
  explicit DenseAttention(const Operands& operands)
      : Kernel(operands.tensor("queries").rows),
        queries_(operands.matrix<float>("queries")),
        keys_(operands.matrix<float>("keys", kAny, queries_.width)),
        values_(operands.matrix<float>("values", keys_.rows, queries_.width)),
        out_(operands.matrix<float>("out", queries_.rows, queries_.width)),
        head_dim_(operands.integer("head_dim")),
        scale_(operands.number("scale")),
        share_(operands) {
    const Tensor &queries = operands.tensor("queries"), &keys = operands.tensor("keys");
    operands.require(queries.rank == 3 && keys.rank == 3 && queries.shape[0] == keys.shape[0],
                     "queries and keys must be [batch, tokens, width]");
    operands.require(head_dim_ > 0 && queries_.width % head_dim_ == 0,
                     "the width must be whole heads");
    batch_ = queries.shape[0], length_ = queries.shape[1], seen_ = keys.shape[1];
    heads_ = queries_.width / head_dim_;
    bias_ = operands.optional_matrix<float>("bias", kAny, seen_);
    if (!bias_) return;
    const Tensor& bias = operands.tensor("bias");
    operands.require(bias.rank == 4, "the bias must be [batch, heads, queries, keys]");
    const int64_t sizes[] = {batch_, heads_, length_};
    for (int64_t axis = 2, step = 1; axis >= 0; step *= bias.shape[axis--]) {
      operands.require(bias.shape[axis] == 1 || bias.shape[axis] == sizes[axis],
                       "the bias does not match the scores");
      bias_steps_[axis] = bias.shape[axis] == 1 ? 0 : step;
    }
  }

  void run(const Step& step) const override {
    // The work is tiles of queries, a head after another.
    const int64_t tiles = ceil_div(length_, kTileRows), all = batch_ * heads_ * tiles;
    const int64_t begin = share_.begin(all), end = share_.end(all);
    if (begin == end) return;
    const int64_t first_head = begin / tiles, heads = ceil_div(end, tiles) - first_head;
    const int64_t padded = round_up(seen_, kColumns), size = padded * round_up(head_dim_, kColumns);
    float* packed = step.allocate<float>(heads * 2 * size);
    step.parallel(heads,
                  [&](int64_t i, int) { pack(first_head + i, packed + 2 * i * size, size); });
    float* scores = step.allocate<float>(step.pool.size() * kTileRows * padded);
    step.parallel(end - begin, [&](int64_t task, int thread) {
      const int64_t head = (begin + task) / tiles;
      const float* keys = packed + 2 * (head - first_head) * size;
      attend(head, (begin + task) % tiles * kTileRows, keys, keys + size,
             scores + thread * kTileRows * padded);
    });
  }

 private:
  // Keys become panels of [head_dim][kColumns tokens], and values of [tokens][kColumns].
  void pack(int64_t head, float* keys, int64_t size) const {
    std::memset(keys, 0, 2 * size * sizeof(float));
    float* values = keys + size;
    const int64_t first = head / heads_ * seen_, column = head % heads_ * head_dim_;
    for (int64_t t = 0; t < seen_; ++t) {
      for (int64_t i = 0; i < head_dim_; ++i) {
        keys[(t / kColumns * head_dim_ + i) * kColumns + t % kColumns] =
            keys_[first + t][column + i];
        values[(i / kColumns * seen_ + t) * kColumns + i % kColumns] =
            values_[first + t][column + i];
      }
    }
  }

  void attend(int64_t head, int64_t first, const float* keys, const float* values,
              float* scores) const {
    const int64_t sequence = head / heads_, column = head % heads_ * head_dim_;
    const int64_t rows = min<int64_t>(kTileRows, length_ - first),
                  padded = round_up(seen_, kColumns);
    const float *queries[kTileRows], *weights[kTileRows];  // A short tile repeats its last row.
    for (int64_t r = 0; r < kTileRows; ++r) {
      queries[r] = queries_[sequence * length_ + first + min(r, rows - 1)] + column;
      weights[r] = scores + min(r, rows - 1) * padded;
    }
    for (int64_t t = 0; t < padded; t += kColumns)
      multiply(queries, keys + t * head_dim_, head_dim_, scores + t, padded);

    float totals[kTileRows];
    for (int64_t r = 0; r < rows; ++r) {
      const int64_t row =
          sequence * bias_steps_[0] + head % heads_ * bias_steps_[1] + (first + r) * bias_steps_[2];
      totals[r] = exponentiate(scores + r * padded, bias_ ? bias_[row] : nullptr);
    }
    for (int64_t i = 0; i < head_dim_; i += kColumns) {
      float mixed[kTileRows][kColumns];
      multiply(weights, values + i * seen_, seen_, mixed[0], kColumns);
      for (int64_t r = 0; r < rows; ++r) {
        float* out = out_[sequence * length_ + first + r] + column;
        for (int lane = 0; lane < kColumns; lane += kLanes)
          store_first(out + i + lane, load(&mixed[r][lane]) / totals[r], head_dim_ - i - lane);
      }
    }
  }

  // A softmax in place, but for the division by the total, which it returns.
  float exponentiate(float* scores, const float* bias) const {
    Vec largest = splat(-kInfinity), total{};
    for (int64_t t = 0; t < seen_; t += kLanes) {
      const Vec added = bias ? load_first(bias + t, seen_ - t) : Vec{};
      const Ints is_real = lane_numbers() < static_cast<int32_t>(min<int64_t>(seen_ - t, kLanes));
      const Vec score = is_real ? fma(load(scores + t), splat(scale_), added) : splat(-kInfinity);
      store(scores + t, score);
      largest = max(largest, score);
    }
    const float top = max_lanes(largest);
    for (int64_t t = 0; t < seen_; t += kLanes) {
      const Vec weight = exp2((load(scores + t) - top) * kLog2E);
      store(scores + t, weight);
      total += weight;
    }
    return sum_lanes(total);
  }

  Matrix<float> queries_, keys_, values_, out_, bias_;
  int64_t head_dim_;
  float scale_;
  Share share_;
  int64_t batch_, heads_, length_, seen_, bias_steps_[3] = {};
};

}  // namespace

Kernel* make_dense_attention(const Operands& operands) { return new DenseAttention(operands); }

}  // namespace npu::NPU_ISA

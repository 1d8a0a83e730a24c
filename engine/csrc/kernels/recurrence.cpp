// Mixers that carry a state of fixed size from token to token.
//
// A chunk is worked through a token at a time, so it gives the same bits however it is cut.
#include "kernels/kernels.h"
#include "kernels/rowwise.h"

namespace npu::NPU_ISA {
namespace {

constexpr int kStrip = 32;  // Columns of a state that one task keeps in the first-level cache.
constexpr int kStripVectors = kStrip / kLanes;

// A layer's states, [slots, strips, depth, kStrip], and which of them each row reads and writes.
struct States {
  float* data;
  int64_t slots, strips, depth;
  Matrix<int32_t> routes;  // [rows, 2]
  const int32_t* positions;

  States(const Operands& operands, int64_t rows)
      : data(operands.matrix<float>("state", kAny, kStrip).data),
        routes(operands.matrix<int32_t>("slots", rows, 2)),
        positions(operands.vector<int32_t>("positions", rows)) {
    const Tensor& state = operands.tensor("state");
    operands.require(state.rank == 4, "the state has the wrong shape");
    slots = state.shape[0], strips = state.shape[1], depth = state.shape[2];
  }

  void check(int64_t rows) const {
    for (int64_t i = 0; i < 2 * rows; ++i) check_id("state slot", routes.data[i], slots);
  }

  bool continues(int64_t row) const {
    return row > 0 && positions[row] > 0 && routes[row][0] == routes[row - 1][1];
  }

  float* target(int64_t row, int64_t strip) const { return at(routes[row][1], strip); }

  // A sequence's first token starts from zeros.
  const float* source(int64_t row, int64_t strip) const {
    if (positions[row] > 0) return at(routes[row][0], strip);
    return static_cast<float*>(std::memset(target(row, strip), 0, depth * kStrip * sizeof *data));
  }

  float* at(int64_t slot, int64_t strip) const {
    return data + (slot * strips + strip) * depth * kStrip;
  }
};

class CausalConv final : public Kernel {
 public:
  explicit CausalConv(const Operands& operands)
      : Kernel(operands.tensor("x").rows),
        x_(operands.matrix<float>("x")),
        out_(operands.matrix<float>("out", capacity, x_.width)),
        states_(operands, capacity),
        weight_(operands.matrix<float>("weight", x_.width, states_.depth + 1)),
        bias_(operands.optional_vector<float>("bias", x_.width)),
        activation_(read_activation(operands)) {
    operands.require(states_.strips == ceil_div(x_.width, kStrip), "the state has the wrong width");
    operands.require(weight_.width <= kMaxTaps, "the convolution is too long");
  }

  void run(const Step& step) const override {
    constexpr int64_t kTaskStrips = 8;
    states_.check(step.rows);
    step.parallel(ceil_div(states_.strips, kTaskStrips), [&](int64_t task, int) {
      const int64_t end = min(states_.strips, (task + 1) * kTaskStrips);
      for (int64_t strip = task * kTaskStrips; strip < end; ++strip) convolve(strip, step.rows);
    });
  }

 private:
  static constexpr int kMaxTaps = 32;

  void convolve(int64_t strip, int64_t rows) const {
    const int64_t first = strip * kStrip, count = x_.width - first, depth = states_.depth;
    float taps[kMaxTaps][kStrip];
    for (int64_t tap = 0; tap <= depth; ++tap) {
      for (int i = 0; i < kStrip; ++i) taps[tap][i] = i < count ? weight_[first + i][tap] : 0;
    }
    for (int64_t row = 0; row < rows; ++row) {
      const float* earlier = states_.source(row, strip);
      float* kept = states_.target(row, strip);
      for (int i = 0; i < min<int64_t>(count, kStrip); i += kLanes) {
        const Vec x = load_first(x_[row] + first + i, count - i);
        Vec sum = bias_ ? load_first(bias_ + first + i, count - i) : Vec{};
        for (int64_t tap = 0; tap < depth; ++tap) {
          sum = fma(load(earlier + tap * kStrip + i), load(taps[tap] + i), sum);
          store(kept + tap * kStrip + i,
                tap + 1 < depth ? load(earlier + (tap + 1) * kStrip + i) : x);
        }
        sum = fma(x, load(taps[depth] + i), sum);
        store_first(out_[row] + first + i, activate(activation_, sum), count - i);
      }
    }
  }

  Matrix<float> x_, out_;
  States states_;
  Matrix<float> weight_;
  const float* bias_;
  Activation activation_;
};

class LinearAttention final : public Kernel {
 public:
  explicit LinearAttention(const Operands& operands)
      : Kernel(operands.tensor("values").rows),
        values_(operands.matrix<float>("values")),
        out_(operands.matrix<float>("out", capacity, values_.width)),
        keys_(operands.matrix<float>("keys", capacity)),
        queries_(operands.matrix<float>("queries", capacity, keys_.width)),
        decay_(operands.matrix<float>("decay", capacity)),
        states_(operands, capacity),
        heads_(operands.integer("heads")),
        beta_(operands.optional_matrix<float>("beta", capacity, heads_)) {
    const int64_t depth = states_.depth, key_heads = keys_.width / depth;
    operands.require(heads_ > 0 && values_.width % heads_ == 0, "the heads must divide the width");
    operands.require(keys_.width % depth == 0 && heads_ % key_heads == 0,
                     "the heads must share the keys evenly");
    operands.require(decay_.width == heads_ || decay_.width == heads_ * depth,
                     "there must be a decay for each head, or for each of its key's dimensions");
    value_dim_ = values_.width / heads_, group_ = heads_ / key_heads;
    head_strips_ = ceil_div(value_dim_, kStrip);
    operands.require(states_.strips == heads_ * head_strips_, "the state has the wrong width");
  }

  void run(const Step& step) const override {
    states_.check(step.rows);
    int64_t* starts = step.allocate<int64_t>(step.rows + 1);
    int64_t runs = 0;
    for (int64_t row = 0; row < step.rows; ++row) {
      if (!states_.continues(row)) starts[runs++] = row;
    }
    starts[runs] = step.rows;
    step.parallel(runs * heads_, [&](int64_t task, int) {
      const int64_t run = task / heads_, head = task % heads_;
      for (int64_t strip = 0; strip < head_strips_; ++strip) {
        for (int64_t row = starts[run]; row < starts[run + 1]; ++row) advance(row, head, strip);
      }
    });
  }

 private:
  void advance(int64_t row, int64_t head, int64_t strip) const {
    const int64_t depth = states_.depth, decay_stride = decay_.width != heads_;
    const float* key = keys_[row] + head / group_ * depth;
    const float* query = queries_[row] + head / group_ * depth;
    const float* decay = decay_[row] + head * (decay_stride ? depth : 1);
    const float* from = states_.source(row, head * head_strips_ + strip);
    float* to = states_.target(row, head * head_strips_ + strip);
    const int64_t first = head * value_dim_ + strip * kStrip, count = value_dim_ - strip * kStrip;

    Vec update[kStripVectors], sums[kStripVectors];
    NPU_UNROLL for (int v = 0; v < kStripVectors; ++v)
      update[v] = load_first(values_[row] + first + v * kLanes, count - v * kLanes);
    if (beta_) {
      sum_over(depth, sums, [&](int64_t i, int v, Vec sum) {
        return fma(load(from + i * kStrip + v * kLanes), splat(key[i] * decay[i * decay_stride]),
                   sum);
      });
      NPU_UNROLL for (int v = 0; v < kStripVectors; ++v)
        update[v] = (update[v] - sums[v]) * beta_[row][head];
    }
    sum_over(depth, sums, [&](int64_t i, int v, Vec sum) {
      const int64_t at = i * kStrip + v * kLanes;
      const Vec state = fma(load(from + at), splat(decay[i * decay_stride]), update[v] * key[i]);
      store(to + at, state);
      return fma(state, splat(query[i]), sum);
    });
    NPU_UNROLL for (int v = 0; v < kStripVectors; ++v)
      store_first(out_[row] + first + v * kLanes, sums[v], count - v * kLanes);
  }

  // Even and odd depths are summed apart, so that neither waits for the other.
  template <class Add>
  NPU_INLINE static void sum_over(int64_t depth, Vec (&sums)[kStripVectors], const Add& add) {
    Vec even[kStripVectors] = {}, odd[kStripVectors] = {};
    for (int64_t i = 0; i < depth; i += 2) {
      NPU_UNROLL for (int v = 0; v < kStripVectors; ++v)
        even[v] = add(i, v, even[v]);
      if (i + 1 == depth) break;
      NPU_UNROLL for (int v = 0; v < kStripVectors; ++v)
        odd[v] = add(i + 1, v, odd[v]);
    }
    NPU_UNROLL for (int v = 0; v < kStripVectors; ++v)
      sums[v] = even[v] + odd[v];
  }

  Matrix<float> values_, out_, keys_, queries_, decay_;
  States states_;
  int64_t heads_;
  Matrix<float> beta_;  // If present, the delta rule applies.
  int64_t value_dim_, group_, head_strips_;
};

}  // namespace

Kernel* make_causal_conv(const Operands& operands) { return new CausalConv(operands); }
Kernel* make_linear_attention(const Operands& operands) { return new LinearAttention(operands); }

}  // namespace npu::NPU_ISA

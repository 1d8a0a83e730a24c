// A mixture of experts: choosing each row's, and running only those.
#include "kernels/kernels.h"
#include "kernels/logits.h"
#include "kernels/product.h"
#include "kernels/rowwise.h"

namespace npu::NPU_ISA {
namespace {

class Route final : public Kernel {
 public:
  explicit Route(const Operands& operands)
      : Kernel(operands.tensor("x").rows),
        x_(operands.matrix<float>("x")),
        weight_(operands.matrix<float>("weight", kAny, x_.width)),
        ids_(operands.matrix<int32_t>({"out", 0}, capacity)),
        shares_(operands.matrix<float>({"out", 1}, capacity, ids_.width)),
        bias_(operands.optional_vector<float>("bias", weight_.rows)),
        normalize_(operands.number("normalize")) {
    operands.require(ids_.width <= weight_.rows, "more experts are chosen than there are");
  }

  void run(const Step& step) const override {
    const int64_t experts = weight_.rows;
    float* buffers = step.allocate<float>(step.pool.size() * experts);
    step.parallel(step.rows, [&](int64_t row, int thread) {
      float* scores = buffers + thread * experts;
      for (int64_t expert = 0; expert < experts; ++expert) {
        Vec sum{};
        for (int64_t i = 0; i < x_.width; i += kLanes) {
          sum = fma(load_first(x_[row] + i, x_.width - i),
                    load_first(weight_[expert] + i, x_.width - i), sum);
        }
        scores[expert] = sum_lanes(sum) + (bias_ ? bias_[expert] : 0);
      }
      rank(scores, experts, ids_[row], shares_[row], ids_.width);
      const float peak = shares_[row][0];
      const float total = normalize_ ? sum_of_exp(shares_[row], ids_.width, peak)
                                     : sum_of_exp(scores, experts, peak);
      for (int64_t i = 0; i < ids_.width; ++i)
        shares_[row][i] = exp(splat(shares_[row][i] - peak))[0] / total;
    });
  }

 private:
  Matrix<float> x_, weight_;
  Matrix<int32_t> ids_;
  Matrix<float> shares_;
  const float* bias_;
  bool normalize_;
};

// One matrix of each expert, one after another.
struct Stack {
  Panels weight;
  int64_t experts, panels, columns;  // The last two are each expert's.
  Matrix<float> bias;

  Stack(const Operands& operands, const char* name, const char* bias_name, int64_t columns,
        int64_t depth)
      : weight(operands, name, depth),
        experts(operands.tensor(name).shape[0]),
        panels(ceil_div(columns, kPanel)),
        columns(columns),
        bias(operands.optional_matrix<float>(bias_name, experts, columns)) {
    operands.require(columns > 0 && weight.count == experts * panels,
                     "an expert has the wrong width");
  }

  Vec biased(int64_t expert, int64_t column, const float* sums) const {
    return bias ? load(sums) + load_first(bias[expert] + column, columns - column) : load(sums);
  }
};

// A pair is one row with one of its experts. Pairs are worked on in order of expert.
// out[pair] = combine(in[pair / pairs_per_row] · each stack's matrix for the pair's expert)
template <int Count, class Combine>
void multiply_pairs(const Step& step, const Buckets& by_expert, const Stack* (&stacks)[Count],
                    Matrix<float> in, int64_t pairs_per_row, Matrix<float> out,
                    const Combine& combine) {
  const int64_t panels = stacks[0]->panels;
  NarrowedRows inputs(step, out.rows, stacks[0]->weight.groups);
  for (const Stack* stack : stacks) inputs.make_room_for(stack->weight);
  step.parallel(by_expert.count, [&](int64_t index, int) {
    const auto& bucket = by_expert.buckets[index];
    const RowTiles tiles(bucket.size, kProductRows);
    for (int64_t member = 0; member < bucket.size; ++member) {
      const int64_t tile = member / tiles.height, row = member % tiles.height;
      const float* x = in[by_expert.items[bucket.first + member] / pairs_per_row];
      inputs.set(bucket.first + tiles.first_row(tile), row, tiles.rows_in(tile),
                 [&](int64_t i) { return load_first(x + i, in.width - i); });
    }
  });

  step.parallel(by_expert.count * panels, [&](int64_t task, int) {
    const auto& bucket = by_expert.buckets[task / panels];
    const int64_t panel = task % panels;
    const RowTiles tiles(bucket.size, kProductRows);
    for (int64_t index = 0, bands = Band::fewest(tiles); index < bands; ++index) {
      const Band band(inputs, bucket.first, tiles, index, bands);
      alignas(kCacheLine) BandSums sums[Count];
      for (int i = 0; i < Count; ++i)
        multiply_band(stacks[i]->weight, bucket.key * panels + panel, band, sums[i]);
      for (int row = 0; row < band.rows(); ++row) {
        float* to = out[by_expert.items[bucket.first + band.first_row() + row]];
        for (int offset = 0; offset < kPanel; offset += kLanes) {
          const int64_t column = panel * kPanel + offset;
          Vec values[Count];
          for (int i = 0; i < Count; ++i)
            values[i] = stacks[i]->biased(bucket.key, column, &sums[i][row][offset]);
          store_first(to + column, combine(values), out.width - column);
        }
      }
    }
  });
}

class ExpertLinear final : public Kernel {
 public:
  explicit ExpertLinear(const Operands& operands)
      : Kernel(operands.tensor("ids").rows),
        ids_(operands.matrix<int32_t>("ids")),
        x_(by_pair(operands, "x")),
        out_(by_pair(operands, "out")),
        stack_(operands, "weight", "bias", out_.width, x_.width) {}

  void run(const Step& step) const override {
    const int64_t pairs = step.rows * ids_.width;
    const Buckets by_expert(step, "expert id", ids_.data, pairs, stack_.experts);
    const Stack* stacks[] = {&stack_};
    multiply_pairs(step, by_expert, stacks, x_, 1, {out_.data, pairs, out_.width},
                   [](const Vec(&only)[1]) { return only[0]; });
  }

 private:
  Matrix<float> by_pair(const Operands& operands, const char* name) const {
    const Matrix<float> rows = operands.matrix<float>(name, capacity);
    operands.require(rows.width % ids_.width == 0, "the chosen experts must divide the width");
    return {rows.data, rows.rows * ids_.width, rows.width / ids_.width};
  }

  Matrix<int32_t> ids_;
  Matrix<float> x_, out_;
  Stack stack_;
};

class Experts final : public Kernel {
 public:
  explicit Experts(const Operands& operands)
      : Kernel(operands.tensor("x").rows),
        x_(operands.matrix<float>("x")),
        out_(operands.matrix<float>("out", capacity, x_.width)),
        ids_(operands.matrix<int32_t>("ids", capacity)),
        shares_(operands.matrix<float>("shares", capacity, ids_.width)),
        inner_(operands.integer("inner")),
        gate_(operands, "gate", "gate_bias", inner_, x_.width),
        up_(operands, "up", "up_bias", inner_, x_.width),
        down_(operands, "down", "down_bias", x_.width, inner_),
        activation_(read_activation(operands)),
        alpha_(operands.number("alpha")),
        limit_(operands.number("limit")) {
    operands.require(up_.experts == gate_.experts && down_.experts == gate_.experts,
                     "the experts' matrices do not match");
  }

  void run(const Step& step) const override {
    const int64_t chosen = ids_.width, pairs = step.rows * chosen;
    const Buckets by_expert(step, "expert id", ids_.data, pairs, gate_.experts);
    const Matrix<float> hidden{step.allocate<float>(pairs * inner_), pairs, inner_};
    const Matrix<float> results{step.allocate<float>(pairs * x_.width), pairs, x_.width};

    const Stack* first[] = {&gate_, &up_};
    multiply_pairs(step, by_expert, first, x_, chosen, hidden,
                   [&](const Vec(&both)[2]) { return gated(both[0], both[1]); });
    const Stack* second[] = {&down_};
    multiply_pairs(step, by_expert, second, hidden, 1, results,
                   [](const Vec(&only)[1]) { return only[0]; });

    step.for_each_row(chosen * x_.width, [&](int64_t row) {
      for (int64_t i = 0; i < x_.width; i += kLanes) {
        Vec sum{};
        for (int64_t k = 0; k < chosen; ++k) {
          sum = fma(load_first(results[row * chosen + k] + i, x_.width - i), splat(shares_[row][k]),
                    sum);
        }
        store_first(out_[row] + i, sum, x_.width - i);
      }
    });
  }

 private:
  Vec gated(Vec gate, Vec up) const {
    if (limit_ == 0) return activate(activation_, gate) * up;
    gate = min(splat(limit_), gate);
    return gate * sigmoid(alpha_ * gate) * (min(splat(limit_), max(splat(-limit_), up)) + 1);
  }

  Matrix<float> x_, out_;
  Matrix<int32_t> ids_;
  Matrix<float> shares_;
  int64_t inner_;
  Stack gate_, up_, down_;
  Activation activation_;
  float alpha_, limit_;
};

}  // namespace

Kernel* make_expert_linear(const Operands& operands) { return new ExpertLinear(operands); }
Kernel* make_experts(const Operands& operands) { return new Experts(operands); }
Kernel* make_route(const Operands& operands) { return new Route(operands); }

}  // namespace npu::NPU_ISA

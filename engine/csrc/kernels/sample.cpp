// Draws each row's next token. Filters are found as a floor on the weights, so nothing is sorted.
#include "kernels/kernels.h"
#include "kernels/logits.h"

namespace npu::NPU_ISA {
namespace {

constexpr int32_t kAdjusted = 1;  // ADJUSTED of npu_engine/device/ops/sampling.py.

// In [0, 1): the output of SplitMix64 at `counter`.
double uniform(uint64_t seed, uint64_t counter) {
  uint64_t bits = seed + (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return ((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

struct Tally {
  float count, mass;
};

Tally tally_at_least(const float* weights, int64_t size, float floor) {
  Ints count{};
  Vec mass{};
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vec weight = load_first(weights + i, size - i);
    count -= weight >= floor;
    mass += weight >= floor ? weight : Vec{};
  }
  return {static_cast<float>(sum_lanes(count)), sum_lanes(mass)};
}

// The highest floor, from `lowest` up, at which the weights that reach it tally `target`.
// Positive floats are ordered like their bits, so it bisects those.
float highest_floor(const float* weights, int64_t size, float lowest, float Tally::* measure,
                    float target, float* spare) {
  uint32_t enough = __builtin_bit_cast(uint32_t, lowest);
  uint32_t too_high = __builtin_bit_cast(uint32_t, 1.f) + 1;
  while (too_high - enough > 1) {
    const uint32_t middle = enough + (too_high - enough) / 2;
    const float floor = __builtin_bit_cast(float, middle);
    const Tally tally = tally_at_least(weights, size, floor);
    if (tally.*measure < target) {
      too_high = middle;
      continue;
    }
    enough = middle;
    if (tally.count < size / 8) {  // Few are left in play: later passes read only those.
      int64_t kept = 0;
      for_each_at_least(weights, size, floor,
                        [&](int64_t i) { return spare[kept++] = weights[i], true; });
      weights = spare;
      size = kept;
    }
  }
  return __builtin_bit_cast(float, enough);
}

class Sample final : public Kernel {
 public:
  explicit Sample(const Operands& operands)
      : Kernel(operands.tensor("logits").rows),
        logits_(operands.matrix<float>("logits")),
        bias_(operands.matrix<float>("bias", capacity, logits_.width)),
        seen_(operands.matrix<int32_t>("seen", capacity, ceil_div(logits_.width, 32))),
        allowed_(operands.matrix<int32_t>("allowed", capacity, seen_.width)),
        temperature_(operands.vector<float>("temperature", capacity)),
        top_p_(operands.vector<float>("top_p", capacity)),
        min_p_(operands.vector<float>("min_p", capacity)),
        repetition_penalty_(operands.vector<float>("repetition_penalty", capacity)),
        top_k_(operands.vector<int32_t>("top_k", capacity)),
        adjusted_(operands.vector<int32_t>("adjusted", capacity)),
        forced_(operands.vector<int32_t>("forced", capacity)),
        positions_(operands.vector<int32_t>("positions", capacity)),
        seed_(operands.vector<int64_t>("seed", capacity)),
        tokens_(operands.vector<int32_t>({"out", 0}, capacity)),
        sound_(operands.vector<int32_t>({"out", 1}, capacity)) {}

  void run(const Step& step) const override {
    const int64_t vocabulary = logits_.width;
    float* buffers = step.allocate<float>(step.pool.size() * 2 * vocabulary);
    step.parallel(step.rows, [&](int64_t row, int thread) {
      float* weights = buffers + thread * 2 * vocabulary;
      tokens_[row] = max(forced_[row], 0);
      sound_[row] = all_finite(logits_[row], vocabulary);
      if (forced_[row] >= 0 || !sound_[row]) return;

      const float* logits = adjusted_[row] ? adjust(row, weights) : logits_[row];
      const float peak = largest(logits, vocabulary);
      sound_[row] = __builtin_isfinite(peak);
      if (!sound_[row]) return;
      if (temperature_[row] > 0) {
        tokens_[row] = draw(row, logits, peak, weights, weights + vocabulary);
      } else {
        for_each_at_least(logits, vocabulary, peak,
                          [&](int64_t i) { return tokens_[row] = i, false; });
      }
    });
  }

 private:
  const float* adjust(int64_t row, float* out) const {
    const int64_t size = logits_.width;
    const float penalty = repetition_penalty_[row];
    const bool is_biased = adjusted_[row] == kAdjusted;
    for (int64_t i = 0; i < size; i += kLanes) {
      Vec logit = load_first(logits_[row] + i, size - i);
      if (is_biased) {
        const Vec penalized = logit > 0 ? logit / penalty : logit * penalty;
        logit = (bits_at(seen_[row], i) ? penalized : logit) + load_first(bias_[row] + i, size - i);
      }
      store_first(out + i, bits_at(allowed_[row], i) ? logit : splat(-kInfinity), size - i);
    }
    return out;
  }

  int32_t draw(int64_t row, const float* logits, float peak, float* weights, float* spare) const {
    const int64_t size = logits_.width;
    for (int64_t i = 0; i < size; i += kLanes) {
      store_first(weights + i, exp((load_first(logits + i, size - i) - peak) / temperature_[row]),
                  size - i);
    }
    float floor = __FLT_MIN__;
    if (top_k_[row] > 0)
      floor = highest_floor(weights, size, floor, &Tally::count, top_k_[row], spare);
    if (top_p_[row] < 1) {
      const float target = top_p_[row] * tally_at_least(weights, size, floor).mass;
      floor = highest_floor(weights, size, floor, &Tally::mass, target, spare);
    }
    floor = max(floor, min_p_[row]);

    double rest = uniform(seed_[row], positions_[row]) * tally_at_least(weights, size, floor).mass;
    int32_t token = 0;
    for_each_at_least(weights, size, floor, [&](int64_t i) {
      token = i;
      return (rest -= weights[i]) >= 0;
    });
    return token;
  }

  Matrix<float> logits_, bias_;
  Matrix<int32_t> seen_, allowed_;
  const float *temperature_, *top_p_, *min_p_, *repetition_penalty_;
  const int32_t *top_k_, *adjusted_, *forced_, *positions_;
  const int64_t* seed_;
  int32_t *tokens_, *sound_;
};

}  // namespace

Kernel* make_sample(const Operands& operands) { return new Sample(operands); }

}  // namespace npu::NPU_ISA

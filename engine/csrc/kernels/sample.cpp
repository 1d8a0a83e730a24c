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

// The index at `point`, from 0 to 1, of the weights that reach `floor`. It finds a run of them
// first, since adding them one by one is slow.
int64_t weighted_choice(const float* weights, int64_t size, float floor, double point,
                        float* masses) {
  constexpr int64_t kRun = 256;
  const auto length_from = [size](int64_t first) { return min(kRun, size - first); };
  double total = 0;
  for (int64_t i = 0; i < size; i += kRun)
    total += masses[i / kRun] = tally_at_least(weights + i, length_from(i), floor).mass;
  double rest = point * total;
  int64_t first = 0, chosen = 0;
  for (int64_t i = 0; i < size && rest >= 0; i += kRun) {
    if (masses[i / kRun] > 0) first = i, rest -= masses[i / kRun];
  }
  rest += masses[first / kRun];
  for_each_at_least(weights + first, length_from(first), floor, [&](int64_t i) {
    chosen = first + i;
    return (rest -= weights[chosen]) >= 0;
  });
  return chosen;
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
    const int64_t size = logits_.width;
    const int64_t slices = min(step.pool.size() / step.rows, size / kLeastSlice);
    float* buffers = step.allocate<float>(min<int64_t>(step.pool.size(), step.rows) * 2 * size);
    if (slices > 1) return run_by_slice(step, slices, buffers);
    step.parallel(step.rows, [&](int64_t row, int thread) {
      float* weights = buffers + (step.rows < step.pool.size() ? row : thread) * 2 * size;
      const float peak = scan(row, 0, size, weights);
      if (draws(row, peak)) weigh(row, 0, size, peak, weights);
      pick(row, peak, weights);
    });
  }

 private:
  static constexpr int64_t kLeastSlice = 4096;

  // With threads to spare, each row's passes are shared out. No sum spans a cut, so none shows.
  void run_by_slice(const Step& step, int64_t slices, float* buffers) const {
    const int64_t size = logits_.width, length = round_up(ceil_div(size, slices), 32);
    slices = ceil_div(size, length);
    const auto for_each_slice = [&](const auto& body) {
      step.parallel(step.rows * slices, [&](int64_t task, int) {
        const int64_t row = task / slices, first = task % slices * length;
        body(task, row, first, min(first + length, size), buffers + row * 2 * size);
      });
    };
    float* peaks = step.allocate<float>(step.rows * slices);
    for_each_slice([&](int64_t task, int64_t row, int64_t first, int64_t end, float* weights) {
      peaks[task] = scan(row, first, end, weights);
    });
    bool any_draws = false;
    for (int64_t row = 0; row < step.rows; ++row) {
      peaks[row] = largest(peaks + row * slices, slices);
      any_draws |= draws(row, peaks[row]);
    }
    if (any_draws) {
      for_each_slice([&](int64_t, int64_t row, int64_t first, int64_t end, float* weights) {
        if (draws(row, peaks[row])) weigh(row, first, end, peaks[row], weights);
      });
    }
    step.parallel(step.rows,
                  [&](int64_t row, int) { pick(row, peaks[row], buffers + row * 2 * size); });
  }

  bool draws(int64_t row, float peak) const {
    return forced_[row] < 0 && temperature_[row] > 0 && __builtin_isfinite(peak);
  }

  const float* scores(int64_t row, const float* weights) const {
    return adjusted_[row] ? weights : logits_[row];
  }

  // Gives the highest of some adjusted logits, or infinity if one was not finite to begin with.
  float scan(int64_t row, int64_t first, int64_t end, float* weights) const {
    if (!all_finite(logits_[row] + first, end - first)) return kInfinity;
    if (forced_[row] >= 0) return 0;
    if (adjusted_[row]) adjust(row, first, end, weights);
    return largest(scores(row, weights) + first, end - first);
  }

  void adjust(int64_t row, int64_t first, int64_t end, float* out) const {
    const float penalty = repetition_penalty_[row];
    const bool is_biased = adjusted_[row] == kAdjusted;
    for (int64_t i = first; i < end; i += kLanes) {
      Vec logit = load_first(logits_[row] + i, end - i);
      if (is_biased) {
        const Vec penalized = logit > 0 ? logit / penalty : logit * penalty;
        logit = (bits_at(seen_[row], i) ? penalized : logit) + load_first(bias_[row] + i, end - i);
      }
      store_first(out + i, bits_at(allowed_[row], i) ? logit : splat(-kInfinity), end - i);
    }
  }

  void weigh(int64_t row, int64_t first, int64_t end, float peak, float* weights) const {
    const float *logits = scores(row, weights), temperature = temperature_[row];
    for (int64_t i = first; i < end; i += kLanes)
      store_first(weights + i, exp((load_first(logits + i, end - i) - peak) / temperature),
                  end - i);
  }

  void pick(int64_t row, float peak, float* weights) const {
    const int64_t size = logits_.width;
    tokens_[row] = max(forced_[row], 0);
    sound_[row] = __builtin_isfinite(peak);
    if (draws(row, peak)) {
      tokens_[row] = draw(row, weights, weights + size);
    } else if (sound_[row] && forced_[row] < 0) {
      for_each_at_least(scores(row, weights), size, peak,
                        [&](int64_t i) { return tokens_[row] = i, false; });
    }
  }

  int32_t draw(int64_t row, const float* weights, float* spare) const {
    const int64_t size = logits_.width;
    float floor = __FLT_MIN__;
    if (top_k_[row] > 0)
      floor = highest_floor(weights, size, floor, &Tally::count, top_k_[row], spare);
    if (top_p_[row] < 1) {
      const float target = top_p_[row] * tally_at_least(weights, size, floor).mass;
      floor = highest_floor(weights, size, floor, &Tally::mass, target, spare);
    }
    floor = max(floor, min_p_[row]);
    return weighted_choice(weights, size, floor, uniform(seed_[row], positions_[row]), spare);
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

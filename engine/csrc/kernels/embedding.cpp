// Reads rows out of packed panels, so that a tied head and its table are held once.
#include "kernels/kernels.h"
#include "kernels/panels.h"

namespace npu::NPU_ISA {
namespace {

float widen(uint16_t bfloat16) { return __builtin_bit_cast(float, uint32_t{bfloat16} << 16); }

// The weight at `depth` within one group of a panel's `column`.
template <class Format>
float read_weight(const std::byte* group, int column, int depth) {
  const std::byte* lane =
      group + kScaleBytes<Format> + depth / Format::kLaneDepth * kStepBytes + column * 4;
  const int within = depth % Format::kLaneDepth;
  if constexpr (std::is_same_v<Format, Float32>) {
    return load<float>(lane);
  } else if constexpr (std::is_same_v<Format, BFloat16>) {
    return widen(load<uint16_t>(lane + 2 * within));
  } else {
    int level = load<uint8_t>(lane + within % 4);
    if constexpr (std::is_same_v<Format, Int4>) level = Int4::kLevels[level >> within / 4 * 4 & 15];
    return (level - kWeightOffset) * widen(load<uint16_t>(group + column * 2));
  }
}

class Embedding final : public Kernel {
 public:
  explicit Embedding(const Operands& operands)
      : Kernel(operands.tensor("out").rows),
        out_(operands.matrix<float>("out")),
        ids_(operands.vector<int32_t>("ids", out_.rows)),
        table_(operands, "weight", out_.width),
        scale_(operands.number("scale")) {}

  void run(const Step& step) const override {
    for (int64_t row = 0; row < step.rows; ++row)
      check_id("token id", ids_[row], table_.count * kPanel);
    with_format(table_.dtype, [&]<class Format>() {
      step.for_each_row(out_.width, [&](int64_t row) {
        const std::byte* panel = table_[ids_[row] / kPanel];
        const int column = ids_[row] % kPanel;
        for (int64_t first = 0; first < out_.width; first += kGroup) {
          const std::byte* group = panel + first / kGroup * kGroupBytes<Format>;
          float weights[kGroup];
          NPU_UNROLL for (int i = 0; i < kGroup; ++i)
            weights[i] = read_weight<Format>(group, column, i);
          for (int i = 0; i < kGroup; i += kLanes)
            store_first(out_[row] + first + i, scale_ * load(weights + i), out_.width - first - i);
        }
      });
    });
  }

 private:
  Matrix<float> out_;
  const int32_t* ids_;
  Panels table_;
  float scale_;
};

}  // namespace

Kernel* make_embedding(const Operands& operands) { return new Embedding(operands); }

}  // namespace npu::NPU_ISA

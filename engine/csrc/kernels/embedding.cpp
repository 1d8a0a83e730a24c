// Reads rows out of packed panels, so that a tied head and its table are held once.
#include "kernels/kernels.h"
#include "kernels/panels.h"

namespace npu::NPU_ISA {
namespace {

float widen(uint16_t bfloat16) { return __builtin_bit_cast(float, uint32_t{bfloat16} << 16); }

// One group of a panel's `column`.
template <class Format>
  requires(!kQuantized<Format>)
void read_group(const Panels&, const std::byte* panel, int64_t group, int column,
                float (&weights)[kGroup]) {
  const std::byte* lanes = panel + group * kGroupBytes<Format> + column * 4;
  NPU_UNROLL for (int i = 0; i < kGroup; ++i) {
    const std::byte* lane = lanes + i / Format::kLaneDepth * kStepBytes;
    weights[i] = std::is_same_v<Format, Float32> ? load<float>(lane)
                                                 : widen(load<uint16_t>(lane + i % 2 * 2));
  }
}

// Blocks are read by the vector, of which one lane is kept.
template <class Format>
  requires kQuantized<Format>
void read_group(const Panels& table, const std::byte* panel, int64_t number, int column,
                float (&weights)[kGroup]) {
  const int lane = column % kLanes, first = column - lane;
  const PackedGroup<Format> group(table.layout, panel, number);
  const float minimum = Format::kHasMinimum ? group.minimum(first)[lane] : 0;
  for (int quad = 0; quad < kGroup / 4; ++quad) {
    const float scale = group.scale(first, quad * Format::kParts / 8)[lane];
    const uint32_t bytes = group.quad(first, quad)[lane];
    for (int i = 0; i < 4; ++i) {
      float level =
          static_cast<int>(bytes >> 8 * i & 0xff) - (Format::kHasMinimum ? 0 : Format::kOffset);
      if constexpr (Format::kCodes == Codes::e4m3)
        level = group.float_levels(first, quad * 4 + i)[lane] * group.kFloatFactor;
      weights[quad * 4 + i] = scale * level - minimum;
    }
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
    Formats::with(table_.format, [&]<class Format>() {
      step.for_each_row(out_.width, [&](int64_t row) {
        const std::byte* panel = table_[ids_[row] / kPanel];
        const int column = ids_[row] % kPanel;
        for (int64_t first = 0; first < out_.width; first += kGroup) {
          float weights[kGroup];
          read_group<Format>(table_, panel, first / kGroup, column, weights);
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

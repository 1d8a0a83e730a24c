// Linear layers that share an input, with the norm before them and the arithmetic after them.
#include "kernels/kernels.h"
#include "kernels/panels.h"
#include "kernels/rowwise.h"

namespace npu::NPU_ISA {
namespace {

constexpr int kMaxLayers = 4;
// How far ahead a panel is fetched when a single tile reads it.
constexpr int64_t kStreamAheadBytes = 4096;

struct Layer {
  Panels weight;
  const float* bias = nullptr;
  Matrix<float> out;
};

class Project final : public Kernel {
 public:
  explicit Project(const Operands& operands)
      : Kernel(operands.tensor("x").rows),
        x_(operands.matrix<float>("x")),
        norm_weight_(operands.optional_vector<float>("norm_weight", x_.width)),
        eps_(operands.number("eps")),
        activation_(read_activation(operands)),
        gated_(operands.number("gated")) {
    for (; operands.has({"weights", layer_count_}); ++layer_count_) {
      operands.require(layer_count_ < kMaxLayers, "too many weights");
      Layer& layer = layers_[layer_count_];
      layer.weight = Panels(operands, {"weights", layer_count_}, x_.width);
      layer.out = operands.matrix<float>({"out", gated_ ? 0 : layer_count_}, x_.rows);
      layer.bias = operands.optional_vector<float>({"biases", layer_count_}, layer.out.width);
      operands.require(layer.weight.count == ceil_div(layer.out.width, kPanel),
                       "a weight does not match its output's width");
      operands.require(input_dtype(layer) == input_dtype(layers_[0]),
                       "the weights must take the same kind of input");
    }
    operands.require(gated_ ? layer_count_ == 2 : layer_count_ > 0, "wrong number of weights");
    output_count_ = gated_ ? 1 : layer_count_;
    residual_ = operands.optional_matrix<float>("residual", x_.rows, layers_[0].out.width);
    operands.require(!residual_ || output_count_ == 1, "a residual needs a single output");
  }

  void run(const Step& step) const override {
    const RowTiles tiles(step.rows);
    const void* inputs = nullptr;
    with_format(layers_[0].weight.dtype,
                [&]<class Format>() { inputs = narrow<InputsFor<Format>>(step, tiles); });

    int64_t panels = 0;
    for (int i = 0; i < output_count_; ++i) panels += layers_[i].weight.count;
    step.parallel(panels, [&](int64_t panel, int) {
      const Layer* layer = layers_;
      for (; panel >= layer->weight.count; ++layer) panel -= layer->weight.count;
      for (int64_t tile = 0; tile < tiles.count; ++tile) {
        alignas(kCacheLine) TileSums sums[2];
        for (int i = 0; i <= gated_; ++i) multiply_tile(layer[i].weight, panel, inputs, tiles, tile, sums[i]);
        finish(layer, panel, tiles.first_row(tile), tiles.rows_in(tile), sums);
      }
    });
  }

 private:
  static DType input_dtype(const Layer& layer) {
    return layer.weight.dtype == DType::uint8 ? DType::int8 : layer.weight.dtype;
  }

  // Normalizes and narrows x into [tile][group][row of the tile], the order in which it is read.
  template <class Inputs>
  const Inputs* narrow(const Step& step, const RowTiles& tiles) const {
    const int64_t groups = layers_[0].weight.groups, width = x_.width;
    Inputs* inputs = step.allocate<Inputs>(step.rows * groups);
    step.parallel(tiles.count, [&](int64_t tile, int) {
      const int rows = tiles.rows_in(tile);
      for (int row = 0; row < rows; ++row) {
        const float* x = x_[tiles.first_row(tile) + row];
        const float scale = norm_weight_ ? inverse_rms(x, width, eps_) : 1;
        Inputs* to = inputs + tiles.first_row(tile) * groups + row;
        for (int64_t group = 0; group < groups; ++group) {
          Vec values[kGroup / kLanes];
          NPU_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) {
            const int64_t i = group * kGroup + v * kLanes;
            values[v] = load_first(x + i, width - i);
            if (norm_weight_) values[v] = values[v] * scale * load_first(norm_weight_ + i, width - i);
          }
          to[group * rows].set(values);
        }
      }
    });
    return inputs;
  }

  static void multiply_tile(const Panels& weight, int64_t panel, const void* inputs,
                            const RowTiles& tiles, int64_t tile, TileSums& sums) {
    with_format(weight.dtype, [&]<class Format>() {
      with_height(tiles.rows_in(tile), [&]<int Rows>() {
        // The tiles of one panel share out the fetching of the next, which this thread takes next.
        constexpr int kPasses = kPanel / (kPassVectors<Rows> * kLanes);
        const int lines = ceil_div(kGroupBytes<Format> / kCacheLine, tiles.count * kPasses);
        const int64_t ahead = tiles.count * kPasses == 1
                                  ? kStreamAheadBytes
                                  : weight.panel_bytes + tile * weight.panel_bytes / tiles.count;
        const auto* first = static_cast<const InputsFor<Format>*>(inputs);
        multiply<Format, Rows>(first + tiles.first_row(tile) * weight.groups, weight[panel],
                               weight.groups, {weight[panel] + ahead, lines}, sums);
      });
    });
  }

  void finish(const Layer* layer, int64_t panel, int64_t first_row, int rows,
              const TileSums (&sums)[2]) const {
    for (int offset = 0; offset < kPanel; offset += kLanes) {
      const int64_t column = panel * kPanel + offset, count = layer->out.width - column;
      const auto biased = [&](int i, int row) {
        const Vec sum = load(&sums[i][row][offset]);
        return layer[i].bias ? sum + load_first(layer[i].bias + column, count) : sum;
      };
      for (int row = 0; row < rows; ++row) {
        Vec value = activate(activation_, biased(0, row));
        if (gated_) value *= biased(1, row);
        if (residual_) value += load_first(residual_[first_row + row] + column, count);
        store_first(layer->out[first_row + row] + column, value, count);
      }
    }
  }

  Matrix<float> x_, residual_;
  const float* norm_weight_;
  float eps_;
  Activation activation_;
  bool gated_;
  Layer layers_[kMaxLayers];
  int layer_count_ = 0, output_count_ = 0;
};

}  // namespace

Kernel* make_project(const Operands& operands) { return new Project(operands); }

}  // namespace npu::NPU_ISA

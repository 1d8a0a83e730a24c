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
        prefetch_outputs(layer, panel, tiles.first_row(tile), tiles.rows_in(tile));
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
    Inputs* inputs = step.allocate<Inputs>(step.rows * layers_[0].weight.groups);
    step.parallel(tiles.count, [&](int64_t tile, int) {
      // Copies, since the compiler must assume that any store changes a member.
      const int64_t groups = layers_[0].weight.groups, width = x_.width;
      const float* norm_weight = norm_weight_;
      const int rows = tiles.rows_in(tile);
      for (int row = 0; row < rows; ++row) {
        const float* x = x_[tiles.first_row(tile) + row];
        const float scale = norm_weight ? inverse_rms(x, width, eps_) : 1;
        Inputs* to = inputs + tiles.first_row(tile) * groups + row;
        for (int64_t group = 0; group < groups; ++group) {
          Prefetcher{reinterpret_cast<const std::byte*>(x + width + group * kGroup), 2}();
          Vec values[kGroup / kLanes];
          NPU_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) {
            const int64_t i = group * kGroup + v * kLanes;
            values[v] = load_first(x + i, width - i);
            if (norm_weight) values[v] = values[v] * scale * load_first(norm_weight + i, width - i);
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

  // Another core last read these lines, and winning them back takes as long as a memory access.
  void prefetch_outputs(const Layer* layer, int64_t panel, int64_t first_row, int rows) const {
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      for (int64_t column = panel * kPanel; column < (panel + 1) * kPanel; column += kCacheLine / 4) {
        prefetch<true>(layer->out[row] + column);
        if (residual_) prefetch(residual_[row] + column);
      }
    }
  }

  void finish(const Layer* layer, int64_t panel, int64_t first_row, int rows, TileSums (&sums)[2]) const {
    const int64_t first = panel * kPanel, count = layer->out.width - first;
    const auto for_each_vector = [rows](const auto& body) {
      for (int row = 0; row < rows; ++row) {
        NPU_UNROLL for (int column = 0; column < kPanel; column += kLanes) body(row, column);
      }
    };
    for (int i = 0; i <= gated_; ++i) {
      if (const float* bias = layer[i].bias) {
        for_each_vector([&](int row, int column) {
          float* sum = &sums[i][row][column];
          store(sum, load(sum) + load_first(bias + first + column, count - column));
        });
      }
    }
    activate_all(activation_, sums[0][0], rows * kPanel);
    const Matrix<float> out = layer->out, residual = residual_;
    const bool gated = gated_;
    for_each_vector([&](int row, int column) {
      Vec value = load(&sums[0][row][column]);
      if (gated) value *= load(&sums[1][row][column]);
      if (residual) value += load_first(residual[first_row + row] + first + column, count - column);
      store_first(out[first_row + row] + first + column, value, count - column);
    });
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

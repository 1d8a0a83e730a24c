// Linear layers that share an input, with their adapters, the norm before and the arithmetic after.
#include "kernels/kernels.h"
#include "kernels/lora.h"
#include "kernels/rowwise.h"

namespace npu::NPU_ISA {
namespace {

constexpr int kMaxLayers = 4;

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
        norm_(operands, "norm_weight", "norm_bias", x_.width),
        adapters_(operands.optional_vector<int32_t>("adapters", x_.rows)),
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
      if (!adapters_) continue;
      const LoraLayer& lora = loras_[layer_count_] =
          LoraLayer(operands, layer_count_, x_.width, layer.out.width);
      operands.require(lora.dtype == loras_[0].dtype && lora.slots == loras_[0].slots &&
                           lora.max_rank == loras_[0].max_rank,
                       "the layers' adapters must be alike");
    }
    operands.require(gated_ ? layer_count_ == 2 : layer_count_ > 0, "wrong number of weights");
    output_count_ = gated_ ? 1 : layer_count_;
    residual_ = operands.optional_matrix<float>("residual", x_.rows, layers_[0].out.width);
    operands.require(!residual_ || output_count_ == 1, "a residual needs a single output");
  }

  void run(const Step& step) const override {
    bool adapted = false;
    for (int64_t row = 0; adapters_ && row < step.rows; ++row) adapted |= adapters_[row] != 0;
    if (!adapted)
      compute(step, NoLora{});
    else if (loras_[0].dtype == DType::float32)
      compute(step, LoraStep<Float32>(step, adapters_, loras_, layer_count_));
    else
      compute(step, LoraStep<BFloat16>(step, adapters_, loras_, layer_count_));
  }

 private:
  template <class Lora>
  void compute(const Step& step, const Lora& lora) const {
    const RowTiles tiles(step.rows, kProductRows);
    const NarrowedRows inputs = prepare(step, tiles, lora);
    int64_t panels = 0;
    for (int i = 0; i < output_count_; ++i) panels += layers_[i].weight.count;
    // Where the panels are too few to share out evenly, a band is cut into pieces. A thread takes
    // those of one panel in a row, so the weights are still read from memory about once.
    const int64_t bands = Band::fewest(tiles);
    const int64_t pieces =
        min(step.slices_of(bands * panels), max<int64_t>(1, tiles.count / bands / 2));
    step.parallel(bands * panels * pieces, [&](int64_t task, int) {
      const Band band(inputs, 0, tiles, task / (panels * pieces) * pieces + task % pieces,
                      bands * pieces);
      int64_t panel = task / pieces % panels;
      const Layer* layer = layers_;
      for (; panel >= layer->weight.count; ++layer) panel -= layer->weight.count;

      const int64_t first_row = band.first_row(), rows = band.rows();
      alignas(kCacheLine) BandSums sums[2];
      prefetch_outputs(layer, panel, first_row, rows);
      for (int i = 0; i <= gated_; ++i) {
        multiply_band(layer[i].weight, panel, band, sums[i]);
        lora.expand(layer - layers_ + i, panel, first_row, rows, sums[i]);
      }
      finish(layer, panel, first_row, rows, sums);
    });
  }

  // Normalizes and narrows x. The adapters' first products need only x, so they share the
  // hand-over.
  template <class Lora>
  NarrowedRows prepare(const Step& step, const RowTiles& tiles, const Lora& lora) const {
    NarrowedRows inputs(step, step.rows, layers_[0].weight.groups);
    for (int i = 0; i < layer_count_; ++i) inputs.make_room_for(layers_[i].weight);
    const auto reader = [this](int64_t row) { return norm_.reader(x_[row]); };
    constexpr int64_t kLeastGroups = 16;  // That are worth a hand-over.
    const int64_t slices = min(ceil_div(step.pool.size(), tiles.count),
                               ceil_div(layers_[0].weight.groups, kLeastGroups));
    step.parallel(tiles.count * slices + lora.tile_count(), [&](int64_t task, int thread) {
      const int64_t tile = task / slices, first = tiles.first_row(tile);
      if (tile >= tiles.count) return lora.shrink(task - tiles.count * slices, thread, reader);
      for (int row = 0; row < tiles.rows_in(tile); ++row)
        inputs.set(first, row, tiles.rows_in(tile), reader(first + row), task % slices, slices);
    });
    return inputs;
  }

  // Another core last read these lines, and winning them back takes as long as a memory access.
  void prefetch_outputs(const Layer* layer, int64_t panel, int64_t first_row, int rows) const {
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      for (int64_t column = panel * kPanel; column < (panel + 1) * kPanel;
           column += kCacheLine / 4) {
        prefetch<true>(layer->out[row] + column);
        if (residual_) prefetch(residual_[row] + column);
      }
    }
  }

  void finish(const Layer* layer, int64_t panel, int64_t first_row, int rows,
              BandSums (&sums)[2]) const {
    const int64_t first = panel * kPanel, count = layer->out.width - first;
    const auto for_each_vector = [rows](const auto& body) {
      for (int row = 0; row < rows; ++row) {
        NPU_UNROLL for (int column = 0; column < kPanel; column += kLanes)
          body(row, column);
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
  Norm norm_;
  const int32_t* adapters_;  // By row: 0 for none, or else one more than the slot.
  Activation activation_;
  bool gated_;
  Layer layers_[kMaxLayers];
  LoraLayer loras_[kMaxLayers];
  int layer_count_ = 0, output_count_ = 0;
};

}  // namespace

Kernel* make_project(const Operands& operands) { return new Project(operands); }

}  // namespace npu::NPU_ISA

// Convolution and max pooling, over images whose channels lie last: [batch, height, width,
// channels].
#include "kernels/kernels.h"
#include "kernels/product.h"
#include "kernels/rowwise.h"
#include "kernels/share.h"

namespace npu::NPU_ISA {
namespace {

// Which pixels of the input lie under each pixel of the output.
class Window {
 public:
  explicit Window(const Operands& operands) : x_(operands.matrix<float>("x")) {
    const Tensor &in = operands.tensor("x"), &out = operands.tensor("out");
    operands.require(in.rank == 4 && out.rank == 4 && in.shape[0] == out.shape[0],
                     "images must be [batch, height, width, channels]");
    for (int i = 0; i < 2; ++i) {
      axes_[i] = {operands.integer({"size", i}),
                  operands.integer({"stride", i}),
                  operands.integer({"padding", i}),
                  operands.integer({"dilation", i}),
                  in.shape[1 + i],
                  out.shape[1 + i]};
      operands.require(axes_[i].size > 0 && axes_[i].size <= kLargest,
                       "a window's size is out of range");
    }
  }

  int64_t channels() const { return x_.width; }
  int64_t taps() const { return axes_[0].size * axes_[1].size; }

  // Calls `visit(tap, pixel)` in reading order. `pixel` is null outside the image.
  template <class Visit>
  NPU_INLINE void for_each_tap(int64_t output, const Visit& visit) const {
    const Axis &down = axes_[0], &across = axes_[1];
    const int64_t line = output / across.outputs, image = line / down.outputs;
    const int64_t top = down.start(line % down.outputs);
    const int64_t left = across.start(output % across.outputs);
    for (int64_t i = 0, tap = 0; i < down.size; ++i) {
      for (int64_t j = 0; j < across.size; ++j, ++tap) {
        const int64_t y = top + i * down.dilation, x = left + j * across.dilation;
        const bool is_inside = 0 <= y && y < down.inputs && 0 <= x && x < across.inputs;
        visit(tap, is_inside ? x_[(image * down.inputs + y) * across.inputs + x] : nullptr);
      }
    }
  }

 private:
  static constexpr int kLargest = 1024;

  struct Axis {
    int64_t size, stride, padding, dilation, inputs, outputs;
    int64_t start(int64_t output) const { return output * stride - padding; }
  };

  Matrix<float> x_;
  Axis axes_[2];
};

// A product in which each row is the patch under one output pixel. A task gathers one band of
// patches, so the patches never leave the cache.
class Convolve final : public Kernel {
 public:
  explicit Convolve(const Operands& operands)
      : Kernel(operands.tensor("out").rows),
        window_(operands),
        depth_(window_.taps() * window_.channels()),
        weight_(operands, "weight", depth_),
        out_(operands.matrix<float>("out")),
        residual_(operands.optional_matrix<float>("residual", out_.rows, out_.width)),
        bias_(operands.optional_vector<float>("bias", out_.width)),
        eps_(operands.number("eps")),
        activation_(read_activation(operands)),
        share_(operands) {
    operands.require(weight_.count == ceil_div(out_.width, kPanel),
                     "the weight does not match the output's channels");
    for (int i = 0; i < 4 && operands.has({"batch_norm", 0}); ++i)
      batch_norm_[i] = operands.vector<float>({"batch_norm", i}, out_.width);
  }

  void run(const Step& step) const override {
    const int64_t begin = share_.begin(out_.rows), count = share_.end(out_.rows) - begin;
    if (count == 0) return;
    const int64_t threads = step.pool.size(), columns = weight_.count * kPanel;
    float *scales = step.allocate<float>(columns), *shifts = step.allocate<float>(columns);
    fold_batch_norm(scales, shifts, columns);

    constexpr int64_t kRoom = Band::kMaxRows + kProductRows;  // For each thread.
    NarrowedRows inputs(step, threads * kRoom, weight_.groups);
    inputs.make_room_for(weight_);
    const int64_t patch_size = weight_.groups * kGroup;
    float* patches = step.allocate<float>(threads * patch_size);
    std::memset(patches, 0, threads * patch_size * sizeof(float));

    // With too few bands to share out, several tasks gather the same one for different panels.
    const RowTiles bands(count, Band::kMaxRows);
    const int64_t slices = min(weight_.count, ceil_div(4 * (threads - 1) + 1, bands.count));
    step.parallel(bands.count * slices, [&](int64_t task, int thread) {
      const int64_t first = begin + bands.first_row(task / slices), slice = task % slices;
      const RowTiles tiles(bands.rows_in(task / slices), kProductRows);
      gather(first, tiles, patches + thread * patch_size, inputs, thread * kRoom);
      const Band band(inputs, thread * kRoom, tiles, 0, 1);
      const int64_t end = (slice + 1) * weight_.count / slices;
      for (int64_t panel = slice * weight_.count / slices; panel < end; ++panel) {
        alignas(kCacheLine) BandSums sums;
        multiply_band(weight_, panel, band, sums);
        finish(first, tiles.rows, panel * kPanel, scales, shifts, sums);
      }
    });
  }

 private:
  void fold_batch_norm(float* scales, float* shifts, int64_t columns) const {
    const auto [mean, variance, gain, offset] = batch_norm_;
    for (int64_t i = 0; i < columns; ++i) {
      const bool is_real = i < out_.width;
      scales[i] = is_real && mean ? gain[i] / __builtin_sqrtf(variance[i] + eps_) : 1;
      shifts[i] = is_real && bias_ ? bias_[i] : 0;
      if (is_real && mean) shifts[i] = (shifts[i] - mean[i]) * scales[i] + offset[i];
    }
  }

  void gather(int64_t first, const RowTiles& tiles, float* patch, const NarrowedRows& inputs,
              int64_t origin) const {
    const int64_t channels = window_.channels();
    for (int64_t row = 0; row < tiles.rows; ++row) {
      window_.for_each_tap(first + row, [&](int64_t tap, const float* pixel) NPU_ALWAYS {
        float* to = patch + tap * channels;
        int64_t i = 0;
        for (; i + kLanes <= channels; i += kLanes) store(to + i, pixel ? load(pixel + i) : Vec{});
        for (; i < channels; ++i) to[i] = pixel ? pixel[i] : 0;
      });
      const int64_t tile = row / tiles.height;
      inputs.set(origin + tiles.first_row(tile), row % tiles.height, tiles.rows_in(tile),
                 [patch](int64_t i) NPU_ALWAYS { return load(patch + i); });
    }
  }

  void finish(int64_t first, int64_t rows, int64_t column, const float* scales, const float* shifts,
              BandSums& sums) const {
    const Matrix<float> out = out_, residual = residual_;
    const Activation activation = activation_;
    for (int64_t row = 0; row < rows; ++row) {
      NPU_UNROLL for (int lane = 0; lane < kPanel; lane += kLanes) {
        const int64_t at = column + lane, left = out.width - at;
        Vec value = fma(load(&sums[row][lane]), load(scales + at), load(shifts + at));
        if (residual) value += load_first(residual[first + row] + at, left);
        store_first(out[first + row] + at, activate(activation, value), left);
      }
    }
  }

  Window window_;
  int64_t depth_;
  Panels weight_;
  Matrix<float> out_, residual_;
  const float* bias_;
  const float* batch_norm_[4] = {};
  float eps_;
  Activation activation_;
  Share share_;
};

class MaxPool final : public Kernel {
 public:
  explicit MaxPool(const Operands& operands)
      : Kernel(operands.tensor("out").rows),
        window_(operands),
        out_(operands.matrix<float>("out", kAny, window_.channels())) {}

  void run(const Step& step) const override {
    const Step whole{out_.rows, step.pool, step.scratch};
    whole.for_each_row(out_.width, [&](int64_t row) {
      for (int64_t i = 0; i < out_.width; i += kLanes) {
        Vec best = splat(-kInfinity);
        window_.for_each_tap(row, [&](int64_t, const float* pixel) NPU_ALWAYS {
          if (!pixel) return;
          const Vec value = load_first(pixel + i, out_.width - i);
          best = (value > best) | (value != value) ? value : best;  // A NaN is kept.
        });
        store_first(out_[row] + i, best, out_.width - i);
      }
    });
  }

 private:
  Window window_;
  Matrix<float> out_;
};

}  // namespace

Kernel* make_convolve(const Operands& operands) { return new Convolve(operands); }
Kernel* make_max_pool(const Operands& operands) { return new MaxPool(operands); }

}  // namespace npu::NPU_ISA

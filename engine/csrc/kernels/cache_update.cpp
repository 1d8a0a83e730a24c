// Writes a step's keys and values into their pages, and may first rotate the keys and queries.
#include "kernels/kernels.h"
#include "kernels/paged_cache.h"
#include "kernels/rotary.h"

namespace npu::NPU_ISA {
namespace {

class CacheUpdate final : public Kernel {
 public:
  explicit CacheUpdate(const Operands& operands)
      : Kernel(operands.tensor("keys").rows),
        cache_(operands),
        keys_(operands.matrix<float>("keys", cache_.rows(), cache_.heads * cache_.head_dim)),
        values_(operands.matrix<float>("values", keys_.rows, keys_.width)),
        angles_(operands.optional_matrix<float>("angles", keys_.rows)) {
    operands.require(!operands.has("kv_end"), "a write has no kv_end");
    if (!angles_) return;
    queries_ = operands.matrix<float>("queries", keys_.rows);
    out_ = operands.matrix<float>("out", keys_.rows, queries_.width);
    operands.require(angles_.width % 2 == 0 && angles_.width <= cache_.head_dim,
                     "head_dim must cover the angles");
    operands.require(queries_.width % keys_.width == 0,
                     "the query heads must be a multiple of the KV heads");
  }

  void run(const Step& step) const override {
    cache_.check(step.rows);
    // A page is cleared by its first position, so one task must write all its rows, in order.
    int64_t* starts = step.allocate<int64_t>(step.rows + 1);
    int64_t runs = 0;
    for (int64_t row = 0; row < step.rows; ++row) {
      if (row == 0 || page_of(row, 0) != page_of(row - 1, 0)) starts[runs++] = row;
    }
    starts[runs] = step.rows;
    cache_.with_format([&]<class Format>() {
      step.parallel(runs * cache_.heads, [&](int64_t task, int) {
        const int64_t run = task / cache_.heads;
        for (int64_t row = starts[run]; row < starts[run + 1]; ++row)
          write<Format>(row, task % cache_.heads);
      });
    });
  }

 private:
  std::byte* page_of(int64_t row, int64_t head) const {
    return cache_.keys(cache_.table(row), head, cache_.position(row));
  }

  template <class Format>
  void write(int64_t row, int64_t head) const {
    const int64_t dim = cache_.head_dim;
    const float *key = keys_[row] + head * dim, *value = values_[row] + head * dim;
    float rotated[kMaxHeadDim];
    if (angles_) {
      const int64_t pairs = angles_.width / 2, group = queries_.width / cache_.heads;
      for (int64_t i = head * group; i < (head + 1) * group; i += dim)
        rotate(queries_[row] + i, dim, angles_[row], pairs, out_[row] + i);
      rotate(key, dim, angles_[row], pairs, rotated);
      key = rotated;
    }
    const int slot = cache_.position(row) % kPage;
    std::byte *keys = page_of(row, head), *values = keys + cache_.values_offset();
    // Attention weighs a page's unwritten positions by zero, which would not hide a stale NaN.
    if (slot == 0) std::memset(values, 0, cache_.page_bytes);
    if constexpr (kScaled<Format>)
      write_levels(key, value, slot, keys, values);
    else
      write_floats<Format>(key, value, slot, keys, values);
  }

  template <class Format>
  void write_floats(const float* key, const float* value, int slot, std::byte* keys,
                    std::byte* values) const {
    constexpr int kDepth = Format::kLaneDepth, kBytes = sizeof(typename Format::Stored);
    const int64_t dim = cache_.head_dim;
    for (int64_t i = 0; i < cache_.padded_dim; i += kLanes) {
      typename Format::Stored narrow[kLanes];
      Format::store_weights(narrow, load_first(key + i, dim - i));
      NPU_UNROLL for (int j = 0; j < kLanes; j += kDepth)
        std::memcpy(keys + (i + j) / kDepth * kPageStepBytes + slot * 4, narrow + j, 4);

      std::byte* lanes = values + i / kPage * kPage * kPage * kBytes +
                         slot / kDepth * kPageStepBytes + i % kPage * 4;
      store(lanes, Format::place(load<Bits>(lanes), slot % kDepth, load_first(value + i, dim - i)));
    }
  }

  void write_levels(const float* key, const float* value, int slot, std::byte* keys,
                    std::byte* values) const {
    int8_t levels[kMaxHeadDim];
    store(keys + cache_.scales_offset() + slot * 4, round_head(key, levels));
    for (int64_t i = 0; i < cache_.padded_dim; ++i) store(keys + i * kPage + slot, levels[i]);
    store(values + cache_.scales_offset() + slot * 4, round_head(value, levels));
    for (int64_t i = 0; i < cache_.padded_dim; i += kPage)
      std::memcpy(values + (i + slot) * kPage, levels + i, kPage);
  }

  // Gives the scale, which takes the largest to 127.
  float round_head(const float* x, int8_t* levels) const {
    const int64_t dim = cache_.head_dim;
    Vec peaks = splat(1e-30f);
    for (int64_t i = 0; i < dim; i += kLanes)
      peaks = larger(peaks, abs(load_first(x + i, dim - i)));
    const float peak = reduce(peaks, larger);
    for (int64_t i = 0; i < cache_.padded_dim; i += kLanes)
      store_int8(levels + i, round_to_int8(load_first(x + i, dim - i) * (127 / peak)));
    return peak * (1.f / 127);
  }

  PagedCache cache_;
  Matrix<float> keys_, values_, angles_, queries_, out_;
};

}  // namespace

Kernel* make_cache_update(const Operands& operands) { return new CacheUpdate(operands); }
Kernel* make_rotary_cache_update(const Operands& operands) { return new CacheUpdate(operands); }

}  // namespace npu::NPU_ISA

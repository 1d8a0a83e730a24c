// Writes a step's keys and values into their pages.
#include "kernels/kernels.h"
#include "kernels/paged_cache.h"

namespace npu::NPU_ISA {
namespace {

class CacheUpdate final : public Kernel {
 public:
  explicit CacheUpdate(const Operands& operands)
      : Kernel(operands.tensor("keys").rows),
        cache_(operands),
        keys_(operands.matrix<float>("keys", cache_.rows(), cache_.heads * cache_.head_dim)),
        values_(operands.matrix<float>("values", keys_.rows, keys_.width)) {
    operands.require(!operands.has("kv_end"), "a write has no kv_end");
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
    constexpr int kDepth = Format::kLaneDepth, kBytes = sizeof(typename Format::Stored);
    const int64_t dim = cache_.head_dim;
    const int slot = cache_.position(row) % kPage;
    std::byte *keys = page_of(row, head), *values = keys + cache_.values_offset();
    // Attention weighs a page's unwritten positions by zero, which would not hide a stale NaN.
    if (slot == 0) std::memset(values, 0, cache_.page_bytes);

    for (int64_t i = 0; i < cache_.padded_dim; i += kLanes) {
      typename Format::Stored key[kLanes];
      Format::store_weights(key, load_first(keys_[row] + head * dim + i, dim - i));
      NPU_UNROLL for (int j = 0; j < kLanes; j += kDepth)
        std::memcpy(keys + (i + j) / kDepth * kPageStepBytes + slot * 4, key + j, 4);

      std::byte* lanes = values + i / kPage * kPage * kPage * kBytes +
                         slot / kDepth * kPageStepBytes + i % kPage * 4;
      const Vec value = load_first(values_[row] + head * dim + i, dim - i);
      store(lanes, Format::place(load<Bits>(lanes), slot % kDepth, value));
    }
  }

  PagedCache cache_;
  Matrix<float> keys_, values_;
};

}  // namespace

Kernel* make_cache_update(const Operands& operands) { return new CacheUpdate(operands); }

}  // namespace npu::NPU_ISA

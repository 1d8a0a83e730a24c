// Scores that a query's token and a key's token add, by head and by the bucket of their distance.
//
// A key's token is found by its distance from the query's row, so a sequence's rows must all be in
// the step, in order.
#pragma once

#include "kernels/paged_cache.h"

namespace npu::NPU_ISA {

class TokenBias {
 public:
  TokenBias(const Operands& operands, int64_t rows, int64_t heads)
      : of_queries_(operands.optional_matrix<float>("query_bias", rows)),
        of_keys_(operands.optional_matrix<float>("key_bias", rows,
                                                 of_queries_ ? of_queries_.width : kAny)),
        buckets_(operands.optional_matrix<int32_t>("distance_buckets", 1)) {
    const int64_t width = of_queries_ ? of_queries_.width : of_keys_.width;
    num_buckets_ = width / max(heads, int64_t{1});
    operands.require(num_buckets_ * heads == width, "a token's bias must cover whole heads");
    operands.require(!buckets_ || buckets_.width % 2 == 1, "distance_buckets must have a middle");
  }

  explicit operator bool() const { return num_buckets_ > 0; }

  // Refuses a step that would reach outside the biases.
  void check(const PagedCache& cache, int64_t real_rows) const {
    if (!*this) return;
    for (int64_t i = 0; i < buckets_.width; ++i) check_id("bucket", buckets_.data[i], num_buckets_);
    for (int64_t row = 0; of_keys_ && row < real_rows; ++row) {
      const int64_t first_row = row - cache.position(row);
      check_id("key row", first_row + cache.first_visible(row), real_rows);
      check_id("key row", first_row + cache.kv_end(row), real_rows);
    }
  }

  // Adds to those of `length` scores that `row` sees. The first is for the key at `start`.
  void add(const PagedCache& cache, int64_t row, int64_t head, float* scores, int32_t start,
           int length) const {
    const int64_t position = cache.position(row), reach = buckets_.width / 2;
    const int32_t end = min(start + length, cache.kv_end(row) + 1);
    for (int32_t key = max(start, cache.first_visible(row)); key < end; ++key) {
      const int64_t distance = key - position;
      const int32_t bucket =
          buckets_ ? buckets_.data[reach + max(-reach, min(distance, reach))] : 0;
      const int64_t column = head * num_buckets_ + bucket;
      if (of_queries_) scores[key - start] += of_queries_[row][column];
      if (of_keys_) scores[key - start] += of_keys_[row + distance][column];
    }
  }

 private:
  Matrix<float> of_queries_, of_keys_;  // [rows, heads * buckets], or absent.
  Matrix<int32_t> buckets_;             // [2 * reach + 1], or absent if there is only one.
  int64_t num_buckets_;
};

}  // namespace npu::NPU_ISA

// Attention over the paged cache, for prefill, decode, encoders and cross-attention alike.
//
// Positions are cut into fixed partitions. Each has a softmax of its own, and they are merged in
// order of position, so a query's result is the same in any tile and on any number of threads.
#include "kernels/kernels.h"
#include "kernels/partition.h"
#include "kernels/product.h"
#include "kernels/token_bias.h"

namespace npu::NPU_ISA {
namespace {

// Queries that read the same keys: consecutive tokens of a sequence, times the heads of one group.
struct QueryTile {
  int64_t first_query;  // Counted as row * group + head within the group.
  int rows;
  int64_t kv_head;
  int32_t start, end;  // The positions that some query of it sees.
  bool cold;           // The first tile of a sequence finds its pages in memory, not in a cache.
  int64_t first_task;

  int partitions() const { return ceil_div(end, kPartition) - start / kPartition; }
};

// Over one partition or several, for each query of a tile.
struct Partial {
  SoftmaxState* states;  // [kProductRows]
  float* sums;           // [kProductRows, padded_dim]
};

struct LocalPartial {
  SoftmaxState states[kProductRows];
  alignas(kCacheLine) float sums[kProductRows * kMaxHeadDim];

  operator Partial() { return {states, sums}; }
};

class Attention final : public Kernel {
 public:
  explicit Attention(const Operands& operands)
      : Kernel(operands.tensor("queries").rows),
        cache_(operands),
        queries_(operands.matrix<float>("queries", cache_.rows())),
        out_(operands.matrix<float>("out", queries_.rows, queries_.width)),
        group_(queries_.width / (cache_.heads * cache_.head_dim)),
        scale_(operands.number("scale")),
        softcap_(operands.number("softcap")),
        sinks_(operands.optional_vector<float>("sinks", group_ * cache_.heads)),
        bias_(operands, group_ * cache_.heads),
        token_bias_(operands, queries_.rows, group_ * cache_.heads) {
    operands.require(group_ * cache_.heads * cache_.head_dim == queries_.width,
                     "the query heads must be a multiple of the KV heads");
  }

  void run(const Step& step) const override {
    cache_.check(step.rows);
    token_bias_.check(cache_, step.rows);
    QueryTile* tiles = step.allocate<QueryTile>(step.rows * group_ * cache_.heads);
    cache_.with_format([&]<class Format>() {
      const int64_t count = cut_tiles(step.rows, kQueryRows<Format>, tiles);
      const bool has_long_context =
          tiles[count - 1].first_task + tiles[count - 1].partitions() > count;
      if (has_long_context && count < 4 * step.pool.size())
        run_by_partition<Format>(step, tiles, count);
      else
        step.parallel(count,
                      [&](int64_t index, int) { run_tile<Format>(tiles + index, tiles + count); });
    });
  }

 private:
  // Whether `row` sees what the row before it sees, and at most one position more.
  bool continues(int64_t row) const {
    const int32_t kv_end = cache_.kv_end(row), further = kv_end - cache_.kv_end(row - 1);
    if (further != 0 && further != 1) return false;
    if (cache_.first_visible(row) < cache_.first_visible(row - 1)) return false;
    const int32_t *table = cache_.table(row), *previous = cache_.table(row - 1);
    const int64_t bytes = cache_.entries_up_to(kv_end) * sizeof *table;
    return table == previous || std::memcmp(table, previous, bytes) == 0;
  }

  int64_t cut_tiles(int64_t rows, int height, QueryTile* tiles) const {
    int64_t count = 0, tasks = 0;
    for (int64_t first = 0, end = 1; first < rows; first = end++) {
      while (end < rows && continues(end)) ++end;
      const RowTiles cut((end - first) * group_, height);
      for (int64_t head = 0; head < cache_.heads; ++head) {
        for (int64_t i = 0; i < cut.count; ++i) {
          const int64_t query = first * group_ + cut.first_row(i);
          const int32_t start = cache_.first_visible(query / group_);
          const int32_t last = cache_.kv_end((query + cut.rows_in(i) - 1) / group_);
          tiles[count] = {query, cut.rows_in(i), head, start, last + 1, i == 0, tasks};
          tasks += tiles[count++].partitions();
        }
      }
    }
    return count;
  }

  template <class Format>
  void run_tile(const QueryTile* at, const QueryTile* end) const {
    const QueryTile& tile = *at;
    alignas(kCacheLine) FloatInputs<Format> queries[kMaxHeadDim / kGroup * kProductRows];
    narrow_queries(tile, queries);
    LocalPartial total, partial;
    for (int partition = 0; partition < tile.partitions(); ++partition) {
      attend<Format>(tile, queries, partition, pages_after(at, end, partition),
                     partition == 0 ? total : partial);
      if (partition > 0) merge(tile, total, partial);
    }
    write(tile, total);
  }

  // Too few tiles to keep the threads busy: each partition is a task, and merging comes after.
  template <class Format>
  void run_by_partition(const Step& step, const QueryTile* tiles, int64_t count) const {
    const int64_t tasks = tiles[count - 1].first_task + tiles[count - 1].partitions();
    const int64_t sums_size = kProductRows * cache_.padded_dim;
    SoftmaxState* states = step.allocate<SoftmaxState>(tasks * kProductRows);
    float* sums = step.allocate<float>(tasks * sums_size);
    const auto partial = [&](int64_t task) {
      return Partial{states + task * kProductRows, sums + task * sums_size};
    };
    step.parallel(tasks, [&](int64_t task, int) {
      const QueryTile* tile = tiles + count - 1;
      while (tile->first_task > task) --tile;
      alignas(kCacheLine) FloatInputs<Format> queries[kMaxHeadDim / kGroup * kProductRows];
      narrow_queries(*tile, queries);
      const int partition = task - tile->first_task;
      attend<Format>(*tile, queries, partition, pages_after(tile, tiles + count, partition),
                     partial(task));
    });
    const auto conclude = [&](int64_t index, int) {
      const QueryTile& tile = tiles[index];
      const Partial total = partial(tile.first_task);
      for (int i = 1; i < tile.partitions(); ++i) merge(tile, total, partial(tile.first_task + i));
      write(tile, total);
    };
    step.parallel(count, conclude);
  }

  int64_t head_of(const QueryTile& tile, int row) const {
    return tile.kv_head * group_ + (tile.first_query + row) % group_;
  }

  // Where a tile's `row` starts, in `queries_` and in `out_`.
  int64_t offset_of(const QueryTile& tile, int row) const {
    return (tile.first_query + row) / group_ * queries_.width +
           head_of(tile, row) * cache_.head_dim;
  }

  template <class Inputs>
  void narrow_queries(const QueryTile& tile, Inputs* to) const {
    for (int row = 0; row < tile.rows; ++row) {
      const float* query = queries_.data + offset_of(tile, row);
      narrow_row(to + row, tile.rows, cache_.padded_dim / kGroup,
                 [&](int64_t i) { return load_first(query + i, cache_.head_dim - i); });
    }
  }

  // `partition` counts from the tile's first.
  Pages pages_of(const QueryTile& tile, int partition) const {
    const int32_t boundary = (tile.start / kPartition + partition) * kPartition;
    return Pages(cache_, cache_.table(tile.first_query / group_), tile.kv_head,
                 max(boundary, tile.start / kPage * kPage), tile.end);
  }

  // What this thread will most likely read next, if that is worth fetching.
  Pages pages_after(const QueryTile* tile, const QueryTile* end, int partition) const {
    if (++partition == tile->partitions()) ++tile, partition = 0;
    return tile < end && tile->cold ? pages_of(*tile, partition) : Pages();
  }

  template <class Format>
  void attend(const QueryTile& tile, const FloatInputs<Format>* queries, int partition,
              const Pages& upcoming, Partial out) const {
    const Pages pages = pages_of(tile, partition);
    alignas(kCacheLine) Scores scores;
    alignas(kCacheLine)
        typename Format::Input weights[kPartition * kProductRows];  // [page][row][kPage]
    score<Format>(cache_, tile.rows, queries, pages, tile.cold, scores);
    for (int row = 0; row < tile.rows; ++row) {
      const int length = pages.count * kPage;
      const int64_t token = (tile.first_query + row) / group_;
      if (token_bias_)
        token_bias_.add(cache_, token, head_of(tile, row), scores[row], pages.start, length);
      float scale = scale_;  // What is still to be applied.
      if (softcap_ != 0) {
        for (int i = 0; i < length; i += kLanes)
          store(scores[row] + i, softcap(load(scores[row] + i) * scale, softcap_));
        scale = 1;
      }
      if (bias_.table) {
        const int64_t distance = int64_t{pages.start} - cache_.position(token);
        bias_.apply(scores[row], length, scale, head_of(tile, row), distance);
        scale = 1;
      }
      const int32_t kv_end = cache_.kv_end(token);
      out.states[row] = softmax<Format>(
          cache_, pages, scores[row], cache_.first_visible(token) - pages.start,
          kv_end + 1 - pages.start, scale * kLog2E, weights + row * kPage, tile.rows * kPage);
    }
    sum_values<Format>(cache_, tile.rows, weights, pages, upcoming, out.sums);
  }

  void merge(const QueryTile& tile, Partial total, Partial next) const {
    for (int row = 0; row < tile.rows; ++row) {
      SoftmaxState& ours = total.states[row];
      const SoftmaxState theirs = next.states[row];
      // A partition that only other queries of the tile see must leave no trace.
      if (theirs.weight == 0) continue;
      if (ours.weight == 0) ours.peak = theirs.peak;
      const float peak = max(ours.peak, theirs.peak);
      const Vec keep = exp2(splat(ours.peak - peak)), add = exp2(splat(theirs.peak - peak));
      ours = {peak, ours.weight * keep[0] + theirs.weight * add[0]};
      for (int64_t i = row * cache_.padded_dim; i < (row + 1) * cache_.padded_dim; i += kLanes) {
        store(total.sums + i, fma(load(total.sums + i), keep, load(next.sums + i) * add));
      }
    }
  }

  void write(const QueryTile& tile, Partial total) const {
    for (int row = 0; row < tile.rows; ++row) {
      float* out = out_.data + offset_of(tile, row);
      float weight = total.states[row].weight;
      if (sinks_) {
        const float sink = sinks_[head_of(tile, row)];
        weight += exp2(splat(min(127.f, sink * kLog2E - total.states[row].peak)))[0];
      }
      const float inverse = 1 / weight;
      for (int64_t i = 0; i < cache_.head_dim; i += kLanes) {
        store_first(out + i, load(total.sums + row * cache_.padded_dim + i) * inverse,
                    cache_.head_dim - i);
      }
    }
  }

  PagedCache cache_;
  Matrix<float> queries_, out_;
  int64_t group_;  // Query heads to a KV head.
  float scale_, softcap_;
  const float* sinks_;
  DistanceBias bias_;
  TokenBias token_bias_;
};

}  // namespace

Kernel* make_attention(const Operands& operands) { return new Attention(operands); }

}  // namespace npu::NPU_ISA

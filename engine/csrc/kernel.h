// What a kernel is, and what it may use while it runs.
//
// Kernels are compiled once for each instruction set, each time into a namespace of its own. The
// linker keeps a single copy of any other inline function, possibly the AVX-512 one, so kernels
// use no standard containers, and what they share with the rest is out of line or always inlined.
#pragma once

#include <cstdint>
#include <vector>

#include "operands.h"
#include "thread_pool.h"

namespace npu {

// Working memory that lasts for one instruction.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  ~Scratch();

  // Aligned to a cache line, and not cleared.
  void* take(int64_t bytes);
  void release_all();

 private:
  struct Piece {
    void* data;
    int64_t bytes;
  };
  std::vector<Piece> pieces_;
  size_t taken_ = 0;
};

struct Step {
  int64_t rows;  // The leading rows that are real. The rest are padding, and are skipped.
  ThreadPool& pool;
  Scratch& scratch;

  template <class T>
  [[gnu::always_inline]] T* allocate(int64_t count) const {
    return static_cast<T*>(scratch.take(count * sizeof(T)));
  }

  // Calls `task(index, thread)` for each index below `count`.
  template <class Task>
  [[gnu::always_inline]] void parallel(int64_t count, const Task& task) const {
    const auto call = [](const void* context, int64_t index, int thread) {
      (*static_cast<const Task*>(context))(index, thread);
    };
    pool.run(count, call, &task);
  }

  // Into how many slices to cut each of that many `tasks`, so that the threads end together, even
  // if some have slower cores.
  [[gnu::always_inline]] int64_t slices_of(int64_t tasks) const {
    const int64_t wanted = 6 * (pool.size() - 1);
    return tasks < wanted ? (wanted + tasks - 1) / tasks : 1;
  }

  // Calls `task(row)` for each real row, in batches large enough to be worth a hand-over.
  template <class Task>
  [[gnu::always_inline]] void for_each_row(int64_t width, const Task& task) const {
    const int64_t batch = 1 + 4096 / width;
    parallel((rows + batch - 1) / batch, [&](int64_t index, int) {
      for (int64_t row = index * batch; row < rows && row < (index + 1) * batch; ++row) task(row);
    });
  }
};

// One instruction, bound to its buffers. Its PyTorch definition is in npu_engine/device/ops.
//
// Batch invariance: the arithmetic for an output element may depend on nothing but its own row.
class Kernel {
 public:
  explicit Kernel(int64_t capacity);
  virtual ~Kernel();
  virtual void run(const Step& step) const = 0;

  const int64_t capacity;  // Rows in its buffers.
};

// An instruction set's kernel for `op`, or null if it has none.
using KernelFactory = Kernel*(const char* op, const Operands& operands);

}  // namespace npu

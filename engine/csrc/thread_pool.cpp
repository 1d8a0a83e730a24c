#include "thread_pool.h"

#include <chrono>
#include <stdexcept>

namespace npu {
namespace {

// Longer than the gap between two instructions, far shorter than a time slice.
constexpr std::chrono::microseconds kSpinTime{60};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

bool ThreadPool::Share::claim(bool from_front, int64_t& index) {
  uint64_t seen = range.load(std::memory_order_relaxed);
  while (true) {
    const uint64_t first = seen >> 32, end = seen & 0xffffffff;
    if (first >= end) return false;
    const uint64_t rest = from_front ? seen + (uint64_t{1} << 32) : seen - 1;
    if (range.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
      index = from_front ? first : end - 1;
      return true;
    }
  }
}

template <class Condition>
void ThreadPool::Signal::await(Condition holds) {
  if (holds()) return;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spin = 0; spin < 32; ++spin) {
      if (holds()) return;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, holds);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  // A sleeper counts itself under the lock, so once the lock is ours it is really waiting.
  {
    std::lock_guard lock(mutex_);
  }
  wake_.notify_all();
}

ThreadPool::ThreadPool(int threads) {
  if (threads < 1) throw std::invalid_argument("a device needs at least one thread");
  shares_ = std::vector<Share>(threads);
  for (int thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread] { serve(thread); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  job_posted_.notify();
  for (std::thread& worker : workers_) worker.join();
}

int ThreadPool::size() const { return static_cast<int>(shares_.size()); }

void ThreadPool::run(int64_t count, Task task, const void* context) {
  const int threads = size();
  if (count <= 1 || threads == 1) {
    for (int64_t index = 0; index < count; ++index) task(context, index, 0);
    return;
  }
  task_ = task;
  context_ = context;
  unfinished_.store(count, std::memory_order_relaxed);
  for (int thread = 0; thread < threads; ++thread) {
    const uint64_t first = count * thread / threads, end = count * (thread + 1) / threads;
    shares_[thread].range.store(first << 32 | end, std::memory_order_release);
  }
  ++job_;
  job_posted_.notify();
  drain(0);
  job_done_.await([this] { return unfinished_ == 0; });
}

void ThreadPool::serve(int thread) {
  uint64_t last_job = 0;
  while (true) {
    job_posted_.await([&] { return job_ != last_job || stopping_; });
    if (stopping_) return;
    last_job = job_;
    drain(thread);
  }
}

void ThreadPool::drain(int thread) {
  const int threads = size();
  int64_t finished = 0, index = 0;
  for (int offset = 0; offset < threads; ++offset) {
    Share& share = shares_[(thread + offset) % threads];
    for (; share.claim(offset == 0, index); ++finished) task_(context_, index, thread);
  }
  if (finished > 0 && (unfinished_ -= finished) == 0) job_done_.notify();
}

}  // namespace npu

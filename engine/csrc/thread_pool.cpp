#include "thread_pool.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <utility>

namespace npu {
namespace {

using Clock = std::chrono::steady_clock;

// Longer than the gap between two instructions, far shorter than a time slice.
constexpr std::chrono::microseconds kSpinTime{60};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // `yield` does nothing on a core that runs one thread.
#endif
}

bool has_tasks(uint64_t range) { return range >> 32 < (range & 0xffffffff); }

}  // namespace

template <class Condition>
void ThreadPool::Signal::await(Condition holds) {
  // One that wakes too late for a job spins again, and so is in time for the next.
  while (!holds()) {
    for (const auto deadline = Clock::now() + kSpinTime; Clock::now() < deadline;) {
      for (int spin = 0; spin < 32; ++spin) {
        if (holds()) return;
        relax();
      }
    }
    std::unique_lock lock(mutex_);
    asleep_ = true;
    wake_.wait(lock, [&] { return !asleep_ || holds(); });
    asleep_ = false;
  }
}

void ThreadPool::Signal::notify() {
  if (!asleep_ || !asleep_.exchange(false)) return;
  // A sleeper says so under the lock, so once the lock is ours it is really waiting.
  {
    std::lock_guard lock(mutex_);
  }
  wake_.notify_one();
}

ThreadPool::ThreadPool(int threads) {
  if (threads < 1) throw std::invalid_argument("a device needs at least one thread");
  shares_ = std::vector<Share>(threads);
  open_ = std::vector<OpenShares>((threads + 63) / 64);
  for (int thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread] { serve(thread); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  for (Share& share : shares_) share.posted.notify();
  for (std::thread& worker : workers_) worker.join();
}

int ThreadPool::size() const { return static_cast<int>(shares_.size()); }

void ThreadPool::run(int64_t count, Task task, const void* context) {
  if (is_timing_) return run_timed(count, task, context);
  const int threads = std::min<int64_t>(size(), count);  // The others are left asleep.
  if (threads <= 1) {
    for (int64_t index = 0; index < count; ++index) task(context, index, 0);
    return;
  }
  task_ = task;
  context_ = context;
  unfinished_.store(count, std::memory_order_relaxed);
  for (int first = 0; first < threads; first += 64) {
    const uint64_t bits = ~uint64_t{0} >> std::max(0, first + 64 - threads);
    open_[first / 64].bits.store(bits, std::memory_order_relaxed);
  }
  for (int thread = 0; thread < threads; ++thread) {
    const uint64_t first = count * thread / threads, end = count * (thread + 1) / threads;
    shares_[thread].range.store(first << 32 | end, std::memory_order_release);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);  // One, so that those stores overlap.
  for (int thread = 1; thread < threads; ++thread) shares_[thread].posted.notify();
  drain(0);
  job_done_.await([this] { return unfinished_ == 0; });
}

ThreadPool::TaskSeconds ThreadPool::time_tasks() {
  is_timing_ = true;
  return std::exchange(seconds_, {});
}

void ThreadPool::run_timed(int64_t count, Task task, const void* context) {
  std::vector<double>& seconds = seconds_.emplace_back(count);
  auto start = Clock::now();
  for (int64_t index = 0; index < count; ++index) {
    task(context, index, 0);
    const auto end = Clock::now();
    seconds[index] = std::chrono::duration<double>(end - std::exchange(start, end)).count();
  }
}

void ThreadPool::serve(int thread) {
  Share& own = shares_[thread];
  while (!stopping_) {
    own.posted.await([&] { return has_tasks(own.range) || stopping_; });
    drain(thread);
  }
}

void ThreadPool::drain(int thread) {
  const int threads = size();
  int64_t finished = 0, index = 0;
  for (int offset = 0, share = thread; offset < threads; ++offset) {
    if (offset == 0 || open_[share / 64].bits.load(std::memory_order_relaxed) >> share % 64 & 1) {
      for (; claim(share, offset == 0, index); ++finished) task_(context_, index, thread);
    }
    if (++share == threads) share = 0;
  }
  if (finished > 0 && (unfinished_ -= finished) == 0) job_done_.notify();
}

bool ThreadPool::claim(int share, bool from_front, int64_t& index) {
  std::atomic<uint64_t>& range = shares_[share].range;
  for (uint64_t seen = range.load(std::memory_order_relaxed); has_tasks(seen);) {
    const uint64_t rest = from_front ? seen + (uint64_t{1} << 32) : seen - 1;
    if (!range.compare_exchange_weak(seen, rest, std::memory_order_acquire)) continue;
    index = from_front ? seen >> 32 : rest & 0xffffffff;
    // The job cannot end before this task does, so the bit is never the next job's.
    if (!has_tasks(rest))
      open_[share / 64].bits.fetch_and(~(uint64_t{1} << share % 64), std::memory_order_relaxed);
    return true;
  }
  return false;
}

}  // namespace npu

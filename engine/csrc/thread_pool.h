// Runs numbered tasks on a fixed set of threads, of which the caller is one.
//
// The caller waits for tasks, never for threads: a worker that the OS has put aside (HTTP always
// wants a core), or that runs on a slower core, loses its share to the others.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace npu {

class ThreadPool {
 public:
  using Task = void (*)(const void* context, int64_t index, int thread);
  using TaskSeconds = std::vector<std::vector<double>>;  // [job][task]

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const;

  // Calls `task` once for each index below `count`. Tasks must not throw.
  void run(int64_t count, Task task, const void* context);

  // To model more cores than there are: the caller now runs every task itself, and times it.
  // Gives the times since the last call.
  TaskSeconds time_tasks();

 private:
  static constexpr int kApart = 128;  // Apple's cache line, and a pair that x86 fetches together.

  // Lets one thread wait for a condition: a short spin, then sleep.
  class Signal {
   public:
    template <class Condition>
    void await(Condition holds);
    // The change to the condition must be ordered before this, as by sequential consistency.
    void notify();

   private:
    std::atomic<bool> asleep_{false};
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  // A thread's unclaimed tasks, as `first << 32 | end`. Its owner takes from the front, and so
  // walks memory in order; the others take from the back. An idle worker watches only its own.
  struct alignas(kApart) Share {
    std::atomic<uint64_t> range{0};
    Signal posted;
  };

  // A bit for each of 64 shares, set while it has tasks, so that no thread reads the empty ones.
  struct alignas(kApart) OpenShares {
    std::atomic<uint64_t> bits{0};
  };

  void run_timed(int64_t count, Task task, const void* context);
  void serve(int thread);
  void drain(int thread);
  bool claim(int share, bool from_front, int64_t& index);

  std::vector<Share> shares_;
  std::vector<OpenShares> open_;
  std::vector<std::thread> workers_;
  std::atomic<bool> stopping_{false};
  bool is_timing_ = false;
  TaskSeconds seconds_;
  // Read only after claiming a task, which keeps the job from ending and being replaced.
  alignas(kApart) Task task_ = nullptr;
  const void* context_ = nullptr;
  alignas(kApart) std::atomic<int64_t> unfinished_{0};
  Signal job_done_;
};

}  // namespace npu

// Runs numbered tasks on a fixed set of threads, of which the caller is one.
//
// The caller waits for tasks, never for threads: a worker that the OS has put aside (HTTP always
// wants a core) loses its share to the others instead of holding up a barrier.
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

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const;

  // Calls `task` once for each index below `count`. Tasks must not throw.
  void run(int64_t count, Task task, const void* context);

 private:
  // A thread's unclaimed tasks, as `first << 32 | end`. Its owner takes from the front, and so
  // walks memory in order; the others take from the back.
  struct alignas(64) Share {
    std::atomic<uint64_t> range{0};
    bool claim(bool from_front, int64_t& index);
  };

  // Lets threads wait for a condition: a short spin, then sleep.
  class Signal {
   public:
    template <class Condition>
    void await(Condition holds);
    void notify();

   private:
    std::atomic<int> sleepers_{0};
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  void serve(int thread);
  void drain(int thread);

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  // Read only after claiming a task, which keeps the job from ending and being replaced.
  alignas(64) Task task_ = nullptr;
  const void* context_ = nullptr;
  std::atomic<uint64_t> job_{0};
  std::atomic<bool> stopping_{false};
  alignas(64) std::atomic<int64_t> unfinished_{0};
  alignas(64) Signal job_posted_;
  Signal job_done_;
};

}  // namespace npu

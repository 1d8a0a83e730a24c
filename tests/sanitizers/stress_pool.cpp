// Drives the thread pool for ThreadSanitizer. The tasks share only plain memory, so any ordering
// that the pool fails to give shows as a race.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

#include "thread_pool.h"

namespace {

// Longer than the pool spins, so that whoever waits goes to sleep and must be woken.
void nap() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "stress_pool: %s\n", what);
  std::_Exit(1);
}

struct Job {
  const int* input;
  int* output;
  int64_t* tasks_by_thread;  // Stands for the kernels' scratch memory, which is per thread.
  int64_t count;
  int64_t slow_task;
};

void task(const void* context, int64_t index, int thread) {
  const Job& job = *static_cast<const Job*>(context);
  if (index == job.slow_task) nap();
  job.output[index] += job.input[job.count - 1 - index];
  ++job.tasks_by_thread[thread];
}

// Returns how many tasks the workers ran.
int64_t stress(int threads, int jobs, std::mt19937& random) {
  npu::ThreadPool pool(threads);
  std::vector<int64_t> tasks_by_thread(threads);
  for (int number = 1; number <= jobs; ++number) {
    const int64_t count = random() % (number % 8 ? 2 * threads : 300);
    // Freed after each job, so a worker that comes late and touches them is caught.
    std::vector<int> input(count, number), output(count);
    const int64_t slow_task = count > 0 && random() % 8 == 0 ? random() % count : -1;
    const Job job{input.data(), output.data(), tasks_by_thread.data(), count, slow_task};
    pool.run(count, task, &job);
    require(output == input, "a task did not run exactly once");
    if (random() % 16 == 0) nap();
  }
  int64_t by_workers = 0;
  for (int thread = 1; thread < threads; ++thread) by_workers += tasks_by_thread[thread];
  return by_workers;
}

}  // namespace

int main() {
  std::mt19937 random(0);
  for (const int threads : {1, 2, 3, 8}) {
    const int64_t by_workers = stress(threads, 5000, random);
    require(threads == 1 || by_workers > 0, "the workers never ran, so nothing was tested");
    // Pools that end while their workers are starting, spinning or asleep.
    for (int pools = 0; pools < 100; ++pools) stress(threads, pools % 4, random);
  }
  std::puts("stress_pool: passed");
}

// The emulated device: an instruction set, threads, and the loop that runs instructions.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "kernel.h"

namespace npu {

// The instruction sets that this CPU can run, fastest first.
std::vector<std::string> supported_isas();

class Device {
 public:
  Device(const std::string& isa, int threads);

  ThreadPool::TaskSeconds time_tasks();

 private:
  friend class Routine;

  KernelFactory* make_kernel_;
  ThreadPool pool_;
  Scratch scratch_;
  std::mutex busy_;
};

// Instructions that run back to back, with no return to Python.
class Routine {
 public:
  explicit Routine(Device& device);
  Routine(const Routine&) = delete;

  void append(const std::string& op, const Operands& operands);
  // `ends`, if given, gets the microseconds from the start to each instruction's end.
  void run(int64_t rows, std::vector<int64_t>* ends = nullptr);

 private:
  Device& device_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
};

}  // namespace npu

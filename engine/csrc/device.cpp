#include "device.h"

#include <chrono>
#include <stdexcept>

namespace npu {

namespace avx512 {
KernelFactory make_kernel;
}
namespace avx512bw {
KernelFactory make_kernel;
}
namespace avx2 {
KernelFactory make_kernel;
}
namespace portable {
KernelFactory make_kernel;
}

namespace {

struct Isa {
  std::string name;
  KernelFactory* make_kernel;
};

std::vector<Isa> detect_isas() {
  std::vector<Isa> found;
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
  if (HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl")) {
    if (HAS("avx512vnni") && HAS("avx512bf16")) found.push_back({"avx512", avx512::make_kernel});
    found.push_back({"avx512bw", avx512bw::make_kernel});
  }
  if (HAS("avx2") && HAS("fma") && HAS("f16c")) found.push_back({"avx2", avx2::make_kernel});
#undef HAS
#endif
  found.push_back({"portable", portable::make_kernel});
  return found;
}

KernelFactory* kernels_for(const std::string& name) {
  for (const Isa& isa : detect_isas()) {
    if (isa.name == name) return isa.make_kernel;
  }
  throw std::invalid_argument("this CPU cannot run the instruction set '" + name + "'");
}

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : detect_isas()) names.push_back(isa.name);
  return names;
}

Device::Device(const std::string& isa, int threads)
    : make_kernel_(kernels_for(isa)), pool_(threads) {}

Routine::Routine(Device& device) : device_(device) {}

void Routine::append(const std::string& op, const Operands& operands) {
  std::unique_ptr<Kernel> kernel(device_.make_kernel_(op.c_str(), operands));
  operands.require(kernel != nullptr, "the device has no such instruction");
  kernels_.push_back(std::move(kernel));
}

void Routine::run(int64_t rows, std::vector<int64_t>* ends) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  std::lock_guard lock(device_.busy_);
  const Step step{rows, device_.pool_, device_.scratch_};
  for (const auto& kernel : kernels_) {
    check_id("last row", rows - 1, kernel->capacity);
    step.scratch.release_all();
    kernel->run(step);
    if (ends) ends->push_back((Clock::now() - start) / std::chrono::microseconds(1));
  }
}

}  // namespace npu

#include "device.h"

#include <chrono>
#include <stdexcept>

#include "cpu.h"

// Each set that kernels.cmake builds, fastest first, and when a `cpu` can run it.
#if defined(__x86_64__)
#define NPU_ISAS(X)                            \
  X(amx, cpu.amx&& cpu.avx512_vnni&& cpu.bf16) \
  X(avx512, cpu.avx512_vnni&& cpu.bf16)        \
  X(avx512vnni, cpu.avx512_vnni)               \
  X(avx512bw, cpu.avx512)                      \
  X(avxvnni, cpu.avx_vnni)                     \
  X(avx2, cpu.avx2)                            \
  X(portable, true)
#elif defined(__aarch64__)
#define NPU_ISAS(X) \
  X(i8mm, cpu.dotprod&& cpu.i8mm&& cpu.bf16) X(dotprod, cpu.dotprod) X(portable, true)
#else
#define NPU_ISAS(X) X(portable, true)
#endif

namespace npu {

// Weak, since a build may leave sets out.
#define NPU_DECLARE(isa, runs)             \
  namespace isa {                          \
  [[gnu::weak]] KernelFactory make_kernel; \
  }
NPU_ISAS(NPU_DECLARE)

namespace {

struct Isa {
  std::string name;
  KernelFactory* make_kernel;
};

std::vector<Isa> detect_isas() {
  [[maybe_unused]] static const CpuFeatures cpu = detect_cpu();
  std::vector<Isa> found;
#define NPU_DETECT(isa, runs) \
  if (isa::make_kernel && (runs)) found.push_back({#isa, isa::make_kernel});
  NPU_ISAS(NPU_DETECT)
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

ThreadPool::TaskSeconds Device::time_tasks() {
  std::lock_guard lock(busy_);
  return pool_.time_tasks();
}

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

#include "kernels/kernels.h"

#include <cstring>

namespace npu::NPU_ISA {

Kernel* make_kernel(const char* name, const Operands& operands) {
#define NPU_MATCH(op) \
  if (std::strcmp(name, #op) == 0) return make_##op(operands);
  NPU_KERNELS(NPU_MATCH)
  return nullptr;
}

}  // namespace npu::NPU_ISA

// Every instruction of the device. Each name is an op of npu_engine/device/ops.
#pragma once

#include "kernel.h"

#define NPU_KERNELS(X)   \
  X(activate)            \
  X(add)                 \
  X(attention)           \
  X(attention_weights)   \
  X(cache_update)        \
  X(causal_conv)         \
  X(convolve)            \
  X(dense_attention)     \
  X(embedding)           \
  X(expert_linear)       \
  X(experts)             \
  X(formula)             \
  X(linear_attention)    \
  X(linear_by_head)      \
  X(logprobs)            \
  X(max_pool)            \
  X(norm)                \
  X(project)             \
  X(rotary)              \
  X(rotary_angles)       \
  X(rotary_cache_update) \
  X(route)               \
  X(sample)              \
  X(sigmoid_gate)        \
  X(softcap)             \
  X(timestamp_filter)

namespace npu::NPU_ISA {

#define NPU_DECLARE(op) Kernel* make_##op(const Operands& operands);
NPU_KERNELS(NPU_DECLARE)
#undef NPU_DECLARE

}  // namespace npu::NPU_ISA

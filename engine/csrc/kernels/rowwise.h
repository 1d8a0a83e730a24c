// Arithmetic on one row that several kernels share, so that fusing them changes no bit.
#pragma once

#include "operands.h"
#include "simd/simd.h"

namespace npu::NPU_ISA {

// 1 / sqrt(mean(x^2) + eps)
NPU_INLINE float inverse_rms(const float* x, int64_t width, float eps) {
  Vec squares{};
  for (int64_t i = 0; i < width; i += kLanes) {
    const Vec value = load_first(x + i, width - i);
    squares = fma(value, value, squares);
  }
  return 1 / __builtin_sqrtf(sum_lanes(squares) / width + eps);
}

enum class Activation { identity, silu, gelu, gelu_tanh, relu };

inline Activation read_activation(const Operands& operands) {
  constexpr const char* kNames[] = {"identity", "silu", "gelu", "gelu_tanh", "relu"};
  int index = 0;
  for (const char* name : kNames) {
    if (operands.equals("activation", name)) return static_cast<Activation>(index);
    ++index;
  }
  operands.require(false, "the activation is unknown");
  return Activation::identity;
}

NPU_INLINE Vec activate(Activation kind, Vec x) {
  switch (kind) {
    case Activation::identity: break;
    case Activation::silu: return x * sigmoid(x);
    case Activation::gelu: return 0.5f * x * (1 + erf(x * 0.707106781f));
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    case Activation::gelu_tanh: return x * sigmoid(1.595769122f * (x + 0.044715f * x * x * x));
    case Activation::relu: return max(Vec{}, x);
  }
  return x;
}

// In place, on whole vectors.
inline void activate_all(Activation kind, float* values, int count) {
  if (kind == Activation::identity) return;
  for (int i = 0; i < count; i += kLanes) store(values + i, activate(kind, load(values + i)));
}

}  // namespace npu::NPU_ISA

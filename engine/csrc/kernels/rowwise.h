// Arithmetic on one row that several kernels share, so that fusing them changes no bit.
#pragma once

#include "operands.h"
#include "simd/simd.h"

namespace npu::NPU_ISA {

// RMS norm or, if centered, layer norm. With no weight it leaves its input as it is.
struct Norm {
  const float *weight, *bias;
  int64_t width;
  float eps;
  bool centered;

  Norm(const Operands& operands, const char* weight_name, const char* bias_name, int64_t width)
      : weight(operands.optional_vector<float>(weight_name, width)),
        bias(operands.optional_vector<float>(bias_name, width)),
        width(width),
        eps(operands.number("eps")),
        centered(operands.number("centered")) {}

  // A function from `i` to the vector there of the normalized `x`, which is zero past the end.
  NPU_INLINE auto reader(const float* x) const {
    float mean = 0, scale = 1;
    if (weight && centered) {
      Vec sum{};
      for (int64_t i = 0; i < width; i += kLanes) sum += load_first(x + i, width - i);
      mean = sum_lanes(sum) / width;
    }
    if (weight) {
      Vec squares{};
      for (int64_t i = 0; i < width; i += kLanes) {
        const Vec deviation = load_first(x + i, width - i, mean) - mean;
        squares = fma(deviation, deviation, squares);
      }
      scale = 1 / __builtin_sqrtf(sum_lanes(squares) / width + eps);
    }
    // By copy, since the compiler must assume that any store changes a member.
    return [x, mean, scale, *this](int64_t i) __attribute__((always_inline)) {
      const Vec value = load_first(x + i, width - i);
      if (!weight) return value;
      const Vec scaled = (value - mean) * scale * load_first(weight + i, width - i);
      return bias ? scaled + load_first(bias + i, width - i) : scaled;
    };
  }
};

enum class Activation { identity, silu, gelu, gelu_tanh, relu, tanh };

inline Activation read_activation(const Operands& operands) {
  constexpr const char* kNames[] = {"identity", "silu", "gelu", "gelu_tanh", "relu", "tanh"};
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
    case Activation::identity:
      break;
    case Activation::silu:
      return x * sigmoid(x);
    case Activation::gelu:
      return gelu(x);
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    case Activation::gelu_tanh:
      return x * sigmoid(1.595769122f * (x + 0.044715f * x * x * x));
    case Activation::relu:
      return max(Vec{}, x);
    case Activation::tanh:
      return softcap(x, 1);
  }
  return x;
}

// In place, on whole vectors.
inline void activate_all(Activation kind, float* values, int count) {
  if (kind == Activation::identity) return;
  if (kind == Activation::gelu) {  // Encoders spend long enough here to want a loop of its own.
    for (int i = 0; i < count; i += kLanes) store(values + i, gelu(load(values + i)));
    return;
  }
  for (int i = 0; i < count; i += kLanes) store(values + i, activate(kind, load(values + i)));
}

}  // namespace npu::NPU_ISA

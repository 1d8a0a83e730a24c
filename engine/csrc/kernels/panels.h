// A weight matrix [columns, depth] as npu_engine/device/panels.py packs it:
//
//   [columns / kPanel][depth / kLaneDepth][kPanel] lanes    if it is of floats
//   [columns / kPanel][blocks] as in quantized.h            if it is quantized
//
// A product reads a panel from end to end. Both sizes are padded with zeros.
#pragma once

#include "kernels/quantized.h"

namespace npu::NPU_ISA {

// Turns a number, known at run time, into one of some types.
template <class... Types>
struct TypeList {
  static constexpr int kCount = sizeof...(Types);

  template <class Type>
  static constexpr int index_of() {
    int index = 0;
    (void)((std::is_same_v<Type, Types> || (++index, false)) || ...);
    return index;
  }

  template <class Body>
  NPU_INLINE static void with(int index, const Body& body) {
    (void)((index-- == 0 && (body.template operator()<Types>(), true)) || ...);
  }
};

using Formats = TypeList<Float32, BFloat16, Quantized<Codes::e4m3, 8>, Quantized<Codes::uniform, 8>,
                         Quantized<Codes::uniform, 5>, Quantized<Codes::uniform, 4>,
                         Quantized<Codes::uniform, 4, Header::zero_point>,
                         Quantized<Codes::uniform, 4, Header::scales_and_minimums>,
                         Quantized<Codes::uniform, 5, Header::scales_and_minimums>,
                         Quantized<Codes::uniform, 6, Header::half_scales>,
                         Quantized<Codes::table, 4, Header::none, 16>,
                         Quantized<Codes::table, 4, Header::none, 128>>;

using InputKinds = TypeList<FloatInputs<Float32>, FloatInputs<BFloat16>, SmallInputs, ByteInputs>;

template <class Format>
constexpr int kGroupBytes = kGroup / Format::kLaneDepth * kStepBytes;

struct Panels {
  const std::byte* data = nullptr;
  int format = 0, input_kind = 0;  // Places in `Formats` and in `InputKinds`.
  int64_t count = 0, groups = 0, panel_bytes = 0, group_bytes = 0;
  BlockLayout layout;

  Panels() = default;
  Panels(const Operands& operands, Operands::Name name, int64_t depth);

  const std::byte* operator[](int64_t panel) const { return data + panel * panel_bytes; }
};

}  // namespace npu::NPU_ISA

// The part of a long instruction's work that one call does. Other programs may run between parts.
#pragma once

#include "operands.h"

namespace npu::NPU_ISA {

struct Share {
  int64_t part, parts;

  explicit Share(const Operands& operands)
      : part(operands.integer("part")), parts(operands.integer("parts")) {
    operands.require(0 <= part && part < parts, "the part is out of range");
  }

  int64_t begin(int64_t count) const { return part * count / parts; }
  int64_t end(int64_t count) const { return (part + 1) * count / parts; }
};

}  // namespace npu::NPU_ISA

// What the CPU and the system that runs on it can do.
#pragma once

namespace npu {

struct CpuFeatures {
  // On x86. AVX2 includes FMA and F16C, and AVX-512 includes BW, DQ and VL.
  bool avx2 = false, avx_vnni = false, avx512 = false, avx512_vnni = false, amx = false;
  bool dotprod = false, i8mm = false;  // On Arm.
  bool bf16 = false;                   // On either.
};

CpuFeatures detect_cpu();

}  // namespace npu

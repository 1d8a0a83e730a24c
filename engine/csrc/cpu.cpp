#include "cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace npu {

CpuFeatures detect_cpu() {
  CpuFeatures cpu;
#if defined(__x86_64__)
  // The builtin also checks that the system saves the registers, but clang 14's lacks two names.
  unsigned features = 0, later_features = 0, unused;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  __get_cpuid_count(7, 1, &later_features, &unused, &unused, &unused);
#define HAS __builtin_cpu_supports
  cpu.avx2 = HAS("avx2") && HAS("fma") && features & bit_F16C;
  cpu.avx_vnni = cpu.avx2 && later_features & bit_AVXVNNI;
  cpu.avx512 = HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
  cpu.avx512_vnni = cpu.avx512 && HAS("avx512vnni");
  cpu.bf16 = cpu.avx512 && HAS("avx512bf16");
#undef HAS
#ifdef __linux__
  // A process must ask for the tile registers, since they make its signal frames larger.
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  constexpr unsigned kAmx = 1 << 22 | 1 << 24 | 1 << 25;  // BF16, tiles and INT8.
  unsigned matrix_features = 0;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &matrix_features);
  cpu.amx = (matrix_features & kAmx) == kAmx &&
            syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#endif
#elif defined(__aarch64__) && defined(__APPLE__)
  const auto has = [](const char* name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  };
  cpu.dotprod = has("hw.optional.arm.FEAT_DotProd");
  cpu.i8mm = has("hw.optional.arm.FEAT_I8MM");
  cpu.bf16 = has("hw.optional.arm.FEAT_BF16");
#elif defined(__aarch64__) && defined(__linux__)
  cpu.dotprod = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
  cpu.i8mm = getauxval(AT_HWCAP2) & HWCAP2_I8MM;
  cpu.bf16 = getauxval(AT_HWCAP2) & HWCAP2_BF16;
#endif
  return cpu;
}

}  // namespace npu

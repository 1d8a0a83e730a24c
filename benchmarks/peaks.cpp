// Prints this machine's read bandwidth (GB/s), and its float32, bf16 and int8 peaks (Gop/s), for
// one of the x86 instruction sets. peaks.py builds and runs it: peaks THREADS ISA
//
// It measures once for each line of input: freeing a gigabyte would disturb what is timed next.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

template <class Work>
double seconds(int threads, Work work) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> team;
  for (int index = 0; index < threads; ++index) team.emplace_back(work, index);
  for (auto& thread : team) thread.join();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Twelve independent sums, each of which takes that many multiply-adds at a `step`.
#define RATE(products, step)                                               \
  (2e-9 * (products) * 12 * kRounds * threads / seconds(threads, [](int) { \
     asm volatile("vzeroall");                                             \
     for (int round = 0; round < kRounds; ++round)                         \
       asm volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" step "\n.endr");  \
   }))
#define FUSED(op, r) op " %" r "14, %" r "15, %" r "\\n"
#define UNFUSED(r) "vpmaddubsw %" r "14, %" r "15, %" r "13\nvpaddw %" r "13, %" r "\\n, %" r "\\n"

// Four independent tiles of sums, each of which takes that many multiply-adds at a step.
#define TILE_RATE(products, op)                                               \
  (2e-9 * (products) * 4 * kTileRounds * threads / seconds(threads, [](int) { \
     asm volatile("ldtilecfg %0" ::"m"(kFullTiles));                          \
     for (int round = 0; round < kTileRounds; ++round)                        \
       asm volatile(".irp n,0,1,2,3\n" op " %tmm6, %tmm4, %tmm\\n\n.endr");   \
     asm volatile("tilerelease");                                             \
   }))

constexpr struct alignas(64) {
  unsigned char palette = 1, reserved[15] = {};
  unsigned short bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  unsigned char rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
} kFullTiles;

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  const std::string isa = arguments[2];
  constexpr size_t kBytes = 1 << 30;
  constexpr int kPasses = 4, kRounds = 30'000'000, kTileRounds = 5'000'000;
  if (isa == "amx") syscall(SYS_arch_prctl, 0x1023, 18);  // Asks for the tile registers.
  auto* data = static_cast<char*>(std::aligned_alloc(2 << 20, kBytes));
  madvise(data, kBytes, MADV_HUGEPAGE);
  std::memset(data, 1, kBytes);

  const size_t share = kBytes / threads / 64 * 64;
  while (std::getchar() == '\n') {
    const double reading = seconds(threads, [&](int index) {
      typedef long Half __attribute__((vector_size(32), may_alias));
      Half sum{};
      for (int pass = 0; pass < kPasses; ++pass) {
        for (char* line = data + index * share; line < data + (index + 1) * share; line += 64) {
          __builtin_prefetch(line + 4096);
          sum += reinterpret_cast<Half*>(line)[0] ^ reinterpret_cast<Half*>(line)[1];
        }
      }
      asm volatile("" ::"x"(sum));
    });
    const bool is_wide = isa.starts_with("avx512") || isa == "amx";
    const double float32 =
        is_wide ? RATE(16, FUSED("vfmadd231ps", "zmm")) : RATE(8, FUSED("vfmadd231ps", "ymm"));
    const double bf16 = isa == "amx"      ? TILE_RATE(8192, "tdpbf16ps")
                        : isa == "avx512" ? RATE(32, FUSED("vdpbf16ps", "zmm"))
                                          : float32;
    const double int8 = isa == "amx"        ? TILE_RATE(16384, "tdpbssd")
                        : isa == "avx2"     ? RATE(32, UNFUSED("ymm"))
                        : isa == "avx512bw" ? RATE(64, UNFUSED("zmm"))
                        : isa == "avxvnni"  ? RATE(32, FUSED("{vex} vpdpbusd", "ymm"))
                                            : RATE(64, FUSED("vpdpbusd", "zmm"));
    std::printf("%f %f %f %f\n", 1e-9 * kPasses * share * threads / reading, float32, bf16, int8);
    std::fflush(stdout);
  }
}

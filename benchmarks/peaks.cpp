// Prints this machine's read bandwidth (GB/s), and its bf16 and int8 peaks (Gop/s), on N threads.
// It measures once for each line of input: freeing a gigabyte would disturb what is timed next.
// It needs AVX-512 with BF16 and VNNI. limits.py builds and runs it.
#include <immintrin.h>
#include <sys/mman.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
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

// Sixteen independent chains of one instruction.
#define CHAINS(op) \
  ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" op " %zmm30, %zmm31, %zmm\\n\n.endr"

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  constexpr size_t kBytes = 1 << 30;
  constexpr int kPasses = 8, kRounds = 50'000'000;
  auto* data = static_cast<char*>(std::aligned_alloc(2 << 20, kBytes));
  madvise(data, kBytes, MADV_HUGEPAGE);
  std::memset(data, 1, kBytes);

  const size_t share = kBytes / threads / 64 * 64;
  while (std::getchar() == '\n') {
    const double reading = seconds(threads, [&](int index) {
      __m512i sum{};
      for (int pass = 0; pass < kPasses; ++pass) {
        for (char* line = data + index * share; line < data + (index + 1) * share; line += 64) {
          __builtin_prefetch(line + 4096);
          sum += _mm512_load_si512(line);
        }
      }
      asm volatile("" ::"v"(sum));
    });
    const double bf16 = seconds(threads, [](int) {
      for (int round = 0; round < kRounds; ++round) asm volatile(CHAINS("vdpbf16ps"));
    });
    const double int8 = seconds(threads, [](int) {
      for (int round = 0; round < kRounds; ++round) asm volatile(CHAINS("vpdpbusd"));
    });
    const double instructions = 16e-9 * kRounds * threads;
    std::printf("%f %f %f\n", 1e-9 * kPasses * share * threads / reading, 64 * instructions / bf16,
                128 * instructions / int8);
    std::fflush(stdout);
  }
}

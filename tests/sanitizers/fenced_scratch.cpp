// Scratch::take hands out pieces larger than asked for, which would hide a kernel's overrun from
// AddressSanitizer. The linker sends its callers here, where the spare part is put off limits.
#include <malloc.h>
#include <sanitizer/asan_interface.h>

#include <cstdint>

void* take(void* scratch, int64_t bytes) asm("__real__ZN3npu7Scratch4takeEl");
void* take_fenced(void* scratch, int64_t bytes) asm("__wrap__ZN3npu7Scratch4takeEl");

void* take_fenced(void* scratch, int64_t bytes) {
  void* piece = take(scratch, bytes);
  ASAN_POISON_MEMORY_REGION(piece, malloc_usable_size(piece));
  ASAN_UNPOISON_MEMORY_REGION(piece, bytes);
  return piece;
}

#include "kernel.h"

#include <new>

namespace npu {
namespace {
constexpr std::align_val_t kCacheLine{64};
}

Kernel::Kernel(int64_t capacity) : capacity(capacity) {}
Kernel::~Kernel() = default;

Scratch::Scratch() = default;

Scratch::~Scratch() {
  for (const Piece& piece : pieces_) operator delete(piece.data, kCacheLine);
}

void* Scratch::take(int64_t bytes) {
  if (taken_ == pieces_.size()) pieces_.push_back({nullptr, 0});
  Piece& piece = pieces_[taken_++];
  if (piece.bytes < bytes) {
    // Needs grow with the context; doubling keeps allocation out of nearly every step.
    void* larger = operator new(2 * bytes, kCacheLine);
    operator delete(piece.data, kCacheLine);
    piece = {larger, 2 * bytes};
  }
  return piece.data;
}

void Scratch::release_all() { taken_ = 0; }

}  // namespace npu

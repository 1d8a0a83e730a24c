// An instruction's operands by name. Kernels state what they expect as they read them, so a
// malformed program is refused when it loads and no kernel can step outside its buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <variant>

namespace npu {

enum class DType { float32, bfloat16, float16, uint8, int32, int64 };

// Matches any size.
constexpr int64_t kAny = -1;

// How the bytes of a quantized matrix stand for weights: `QuantFormat`, in device/formats.py.
struct Quantization {
  enum class Codes { none, uniform, table, e4m3 };

  Codes codes = Codes::none;
  int bits = 0, group = 0, block = 0;
  bool zero_points = false;
  DType scale = DType::float32;
  int8_t table[16] = {};
};

// Contiguous memory that Python owns, seen as [rows, width]: `width` is the last dimension.
struct Tensor {
  static constexpr int kMaxRank = 6;

  std::byte* data = nullptr;
  DType dtype = DType::float32;
  int rank = 0;
  int64_t shape[kMaxRank] = {};
  int64_t rows = 0;
  int64_t width = 0;
  int64_t bytes = 0;
  Quantization quantization = {};
};

template <class T>
struct Matrix {
  T* data = nullptr;  // Null for an optional operand that is absent.
  int64_t rows = 0;
  int64_t width = 0;

  [[gnu::always_inline]] T* operator[](int64_t row) const { return data + row * width; }
  [[gnu::always_inline]] explicit operator bool() const { return data != nullptr; }
};

class Operands {
 public:
  using Value = std::variant<Tensor, double, std::string>;

  // A list's items are named "name.0", "name.1" and so on; `item` selects one.
  struct Name {
    const char* base;
    int item;
    Name(const char* base, int item = -1);
  };

  Operands(std::string op, std::map<std::string, Value> values);

  bool has(Name name) const;
  double number(Name name) const;
  int32_t integer(Name name) const;
  bool equals(Name name, const char* text) const;
  const Tensor& tensor(Name name) const;

  template <class T>
  Matrix<T> matrix(Name name, int64_t rows = kAny, int64_t width = kAny) const;
  template <class T>
  Matrix<T> optional_matrix(Name name, int64_t rows = kAny, int64_t width = kAny) const;
  // `size` values in any shape.
  template <class T>
  T* vector(Name name, int64_t size) const;
  template <class T>
  T* optional_vector(Name name, int64_t size) const;

  void require(bool condition, const char* rule) const;

 private:
  template <class T>
  const T& get(Name name, const char* kind) const;
  [[noreturn]] void refuse(Name name, const std::string& problem) const;

  std::string op_;
  std::map<std::string, Value> values_;
};

// For ids that are only known at run time. Throws unless 0 <= id < limit.
void check_id(const char* what, int64_t id, int64_t limit);

}  // namespace npu

#include "operands.h"

#include <cmath>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace npu {
namespace {

constexpr const char* kDTypeNames[] = {"float32", "bfloat16", "float16", "uint8", "int32", "int64"};

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, float>     ? DType::float32
                           : std::is_same_v<T, int32_t> ? DType::int32
                                                        : DType::int64;

std::string key(Operands::Name name) {
  return name.item < 0 ? name.base : std::string(name.base) + "." + std::to_string(name.item);
}

std::string describe(DType dtype, int64_t rows, int64_t width) {
  const auto size = [](int64_t n) { return n == kAny ? "any" : std::to_string(n); };
  return std::string(kDTypeNames[static_cast<int>(dtype)]) + " [" + size(rows) + ", " +
         size(width) + "]";
}

}  // namespace

Operands::Name::Name(const char* base, int item) : base(base), item(item) {}

Operands::Operands(std::string op, std::map<std::string, Value> values)
    : op_(std::move(op)), values_(std::move(values)) {}

template <class T>
const T& Operands::get(Name name, const char* kind) const {
  const auto found = values_.find(key(name));
  if (found == values_.end()) refuse(name, "is missing");
  const T* value = std::get_if<T>(&found->second);
  if (!value) refuse(name, std::string("must be ") + kind);
  return *value;
}

bool Operands::has(Name name) const { return values_.contains(key(name)); }

double Operands::number(Name name) const { return get<double>(name, "a number"); }

int32_t Operands::integer(Name name) const {
  // Converting a NaN, or a number out of range, is undefined.
  const double value = number(name);
  if (!(std::abs(value) <= INT32_MAX) || value != std::trunc(value)) {
    refuse(name, "must be a 32-bit integer");
  }
  return static_cast<int32_t>(value);
}

bool Operands::equals(Name name, const char* text) const {
  return get<std::string>(name, "text") == text;
}

const Tensor& Operands::tensor(Name name) const { return get<Tensor>(name, "a tensor"); }

template <class T>
Matrix<T> Operands::matrix(Name name, int64_t rows, int64_t width) const {
  const Tensor& found = tensor(name);
  if (found.dtype != kDTypeOf<T> || (rows != kAny && found.rows != rows) ||
      (width != kAny && found.width != width)) {
    refuse(name, "is " + describe(found.dtype, found.rows, found.width) + ", not " +
                     describe(kDTypeOf<T>, rows, width));
  }
  return {reinterpret_cast<T*>(found.data), found.rows, found.width};
}

template <class T>
Matrix<T> Operands::optional_matrix(Name name, int64_t rows, int64_t width) const {
  return has(name) ? matrix<T>(name, rows, width) : Matrix<T>{};
}

template <class T>
T* Operands::vector(Name name, int64_t size) const {
  const Matrix<T> found = matrix<T>(name);
  if (found.rows * found.width != size) {
    refuse(name, "holds " + std::to_string(found.rows * found.width) + " values, not " +
                     std::to_string(size));
  }
  return found.data;
}

template <class T>
T* Operands::optional_vector(Name name, int64_t size) const {
  return has(name) ? vector<T>(name, size) : nullptr;
}

void Operands::require(bool condition, const char* rule) const {
  if (!condition) throw std::invalid_argument(op_ + ": " + rule);
}

void Operands::refuse(Name name, const std::string& problem) const {
  throw std::invalid_argument(op_ + ": operand '" + key(name) + "' " + problem);
}

void check_id(const char* what, int64_t id, int64_t limit) {
  if (id >= 0 && id < limit) return;
  throw std::invalid_argument(std::string(what) + " " + std::to_string(id) + " is outside 0.." +
                              std::to_string(limit - 1));
}

// Instantiated here, so that no copy is ever compiled with a wider instruction set's flags.
#define NPU_INSTANTIATE(T)                                                       \
  template Matrix<T> Operands::matrix<T>(Name, int64_t, int64_t) const;          \
  template Matrix<T> Operands::optional_matrix<T>(Name, int64_t, int64_t) const; \
  template T* Operands::vector<T>(Name, int64_t) const;                          \
  template T* Operands::optional_vector<T>(Name, int64_t) const;
NPU_INSTANTIATE(float)
NPU_INSTANTIATE(int32_t)
NPU_INSTANTIATE(int64_t)

}  // namespace npu

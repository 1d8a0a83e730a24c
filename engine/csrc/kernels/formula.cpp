// Any arithmetic within a row, as a list of steps. npu_engine/device/ops/formula.py has the format.
#include "kernels/kernels.h"
#include "kernels/rowwise.h"

namespace npu::NPU_ISA {
namespace {

// In the order of FUNCTIONS there.
enum class Function {
  copy,
  add,
  sub,
  mul,
  div,
  maximum,
  minimum,
  eq,
  lt,
  where,
  pow,
  exp,
  log,
  log1p,
  sin,
  cos,
  erf,
  sqrt,
  rsqrt,
  trunc,
  sigmoid,
  tanh,
  silu,
  gelu,
  gelu_tanh,
  sum,
  amax,
  count
};

constexpr int kOperands = 3, kStepWidth = 3 + 2 * kOperands;

// A part of a row's memory. Its values are float32, or else int32.
struct Region {
  float* data;  // Null for the scratch values, which each thread has for itself.
  int64_t first, width, row_stride;
  bool is_integer;
};

// The values at `offset`, `offset + stride` and so on, of one region.
struct Run {
  const Region* region;
  int64_t offset, stride;
};

struct FormulaStep {
  Function function;
  int64_t length;
  Run out, operands[kOperands];
};

// A run, in the row at hand.
struct Cursor {
  float* data;
  int64_t stride;
  bool is_integer;

  NPU_INLINE Cursor(const Run& run, int64_t row, float* scratch)
      : data(run.offset +
             (run.region->data ? run.region->data + row * run.region->row_stride : scratch)),
        stride(run.stride),
        is_integer(run.region->is_integer) {}

  NPU_INLINE Vec read(int64_t i, int64_t count, float filler = 0) const {
    if (!is_integer && stride == 1) return load_first(data + i, count, filler);
    if (!is_integer && stride == 0 && count >= kLanes) return splat(*data);
    return gather(i, count, filler);
  }

  [[gnu::noinline]] Vec gather(int64_t i, int64_t count, float filler) const {
    Vec values = splat(filler);
    for (int lane = 0; lane < min<int64_t>(count, kLanes); ++lane) {
      const float* at = data + (i + lane) * stride;
      values[lane] = is_integer ? load<int32_t>(at) : *at;
    }
    return values;
  }

  NPU_INLINE void write(int64_t i, Vec values, int64_t count) const {
    // What no integer can hold, as a NaN, becomes 0.
    if (is_integer) values = (Vec) __builtin_convertvector(abs(values) < 2e9f ? values : 0, Ints);
    store_first(data + i, values, count);
  }
};

class Formula final : public Kernel {
 public:
  explicit Formula(const Operands& operands) : Kernel(operands.tensor({"out", 0}).rows) {
    const char* lists[] = {"inputs", "shared", "out"};
    int64_t count = 0;
    for (const char* list : lists) {
      for (int item = 0; operands.has({list, item}); ++item) ++count;
    }
    regions_.allocate(count + 1);
    Region* region = regions_.items;
    int64_t first = 0;
    for (const char* list : lists) {
      if (list == lists[2]) first_writable_ = first;
      for (int item = 0; operands.has({list, item}); ++item, first += region++->width)
        *region = read_region(operands, {list, item}, first, list == lists[1]);
    }
    scratch_ = operands.integer("scratch");
    operands.require(scratch_ >= 0, "scratch must not be negative");
    *region = {nullptr, first, scratch_, 0, false};

    const auto table = operands.matrix<int32_t>("steps", kAny, kStepWidth);
    steps_.allocate(table.rows);
    for (int64_t i = 0; i < table.rows; ++i) {
      steps_.items[i] = read_step(operands, table[i]);
      work_ += steps_.items[i].length;
    }
  }

  void run(const Step& step) const override {
    const int64_t stride = round_up(scratch_ + 1, 16), batch = 1 + 16384 / work_;
    float* scratches = step.allocate<float>(step.pool.size() * stride);
    step.parallel(ceil_div(step.rows, batch), [&](int64_t task, int thread) {
      for (int64_t row = task * batch; row < min(step.rows, (task + 1) * batch); ++row) {
        for (int64_t i = 0; i < steps_.count; ++i)
          execute(steps_.items[i], row, scratches + thread * stride);
      }
    });
  }

 private:
  template <class T>
  struct Owned {
    T* items = nullptr;
    int64_t count = 0;

    void allocate(int64_t size) { items = new T[count = size]; }
    ~Owned() { delete[] items; }
  };

  Region read_region(const Operands& operands, Operands::Name name, int64_t first,
                     bool is_shared) const {
    const Tensor& tensor = operands.tensor(name);
    const int64_t size = tensor.rows * tensor.width, width = is_shared ? size : size / capacity;
    const bool is_integer = tensor.dtype == DType::int32;
    operands.require(is_integer || tensor.dtype == DType::float32, "values must be 32 bits wide");
    operands.require(is_shared || size % capacity == 0, "all must have the same rows");
    return {reinterpret_cast<float*>(tensor.data), first, width, is_shared ? 0 : width, is_integer};
  }

  FormulaStep read_step(const Operands& operands, const int32_t* fields) const {
    operands.require(fields[0] >= 0 && fields[0] < static_cast<int>(Function::count),
                     "a function is unknown");
    operands.require(fields[1] > 0, "a step is empty");
    operands.require(fields[2] >= first_writable_, "a step would write to an input");
    FormulaStep step{static_cast<Function>(fields[0]), fields[1], {}, {}};
    step.out = find(operands, fields[2], 1, step.function >= Function::sum ? 1 : step.length);
    for (int i = 0; i < kOperands; ++i)
      step.operands[i] = find(operands, fields[3 + 2 * i], fields[4 + 2 * i], step.length);
    return step;
  }

  Run find(const Operands& operands, int64_t address, int64_t stride, int64_t length) const {
    const Region* region = regions_.items;
    while (region + 1 < regions_.items + regions_.count && address >= region[1].first) ++region;
    const int64_t first = address - region->first, last = first + (length - 1) * stride;
    operands.require(min(first, last) >= 0 && max(first, last) < region->width,
                     "a run must lie within one tensor");
    return {region, first, stride};
  }

  static void execute(const FormulaStep& step, int64_t row, float* scratch) {
    const Cursor out(step.out, row, scratch), a(step.operands[0], row, scratch);
    const Cursor b(step.operands[1], row, scratch), c(step.operands[2], row, scratch);
    const int64_t length = step.length;
    const auto map = [&](const auto& function, const auto... from) __attribute__((always_inline)) {
      int64_t i = 0;
      for (; i + kLanes <= length; i += kLanes)
        out.write(i, function(from.read(i, kLanes)...), kLanes);
      if (i < length) out.write(i, function(from.read(i, length - i)...), length - i);
    };
    // For what is too rare to deserve a series of its own.
    const auto by_lane = [&](const auto& function, const auto... from) {
      for (int64_t i = 0; i < length; ++i) out.write(i, splat(function(from.read(i, 1)[0]...)), 1);
    };
    const auto activation = [&](Activation kind) __attribute__((always_inline)) {
      map([=](Vec x) { return activate(kind, x); }, a);
    };
    switch (step.function) {
      case Function::copy:
        return map([](Vec x) { return x; }, a);
      case Function::add:
        return map([](Vec x, Vec y) { return x + y; }, a, b);
      case Function::sub:
        return map([](Vec x, Vec y) { return x - y; }, a, b);
      case Function::mul:
        return map([](Vec x, Vec y) { return x * y; }, a, b);
      case Function::div:
        return map([](Vec x, Vec y) { return x / y; }, a, b);
      // A NaN stays one, so that damage is reported and not clamped away.
      case Function::maximum:
        return map([](Vec x, Vec y) { return x != x ? x : max(x, y); }, a, b);
      case Function::minimum:
        return map([](Vec x, Vec y) { return x != x ? x : min(x, y); }, a, b);
      case Function::eq:
        return map([](Vec x, Vec y) { return x == y ? splat(1) : 0; }, a, b);
      case Function::lt:
        return map([](Vec x, Vec y) { return x < y ? splat(1) : 0; }, a, b);
      case Function::where:
        return map([](Vec is, Vec x, Vec y) { return is != 0 ? x : y; }, a, b, c);
      case Function::pow:
        return by_lane([](float x, float y) { return __builtin_powf(x, y); }, a, b);
      case Function::exp:
        return map([](Vec x) { return exp(x); }, a);
      case Function::log:
        return by_lane([](float x) { return __builtin_logf(x); }, a);
      case Function::log1p:
        return by_lane([](float x) { return __builtin_log1pf(x); }, a);
      case Function::sin:
        return by_lane([](float x) { return __builtin_sinf(x); }, a);
      case Function::cos:
        return by_lane([](float x) { return __builtin_cosf(x); }, a);
      case Function::erf:
        return by_lane([](float x) { return __builtin_erff(x); }, a);
      case Function::sqrt:
        return by_lane([](float x) { return __builtin_sqrtf(x); }, a);
      case Function::rsqrt:
        return by_lane([](float x) { return 1 / __builtin_sqrtf(x); }, a);
      case Function::trunc:
        return by_lane([](float x) { return __builtin_truncf(x); }, a);
      case Function::sigmoid:
        return map([](Vec x) { return sigmoid(x); }, a);
      case Function::tanh:
        return activation(Activation::tanh);
      case Function::silu:
        return activation(Activation::silu);
      case Function::gelu:
        return activation(Activation::gelu);
      case Function::gelu_tanh:
        return activation(Activation::gelu_tanh);
      case Function::sum: {
        Vec sum{};
        for (int64_t i = 0; i < length; i += kLanes) sum += a.read(i, length - i);
        return out.write(0, splat(sum_lanes(sum)), 1);
      }
      case Function::amax: {
        Vec peak = splat(-kInfinity);
        for (int64_t i = 0; i < length; i += kLanes)
          peak = max(a.read(i, length - i, -kInfinity), peak);
        return out.write(0, splat(max_lanes(peak)), 1);
      }
      case Function::count:
        break;
    }
  }

  Owned<Region> regions_;
  Owned<FormulaStep> steps_;
  int64_t first_writable_ = 0, scratch_ = 0, work_ = 0;
};

}  // namespace

Kernel* make_formula(const Operands& operands) { return new Formula(operands); }

}  // namespace npu::NPU_ISA

// The Python face of the core; npu_engine/device/_core.pyi documents it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "device.h"

namespace nb = nanobind;

namespace npu {
namespace {

using Array = nb::ndarray<nb::c_contig, nb::device::cpu>;
using QuantizedArray = std::pair<Array, Quantization>;
using Argument = std::variant<double, std::string, Array, QuantizedArray>;

DType dtype_of(const Array& array) {
  const auto dtype = array.dtype();
  if (dtype == nb::dtype<float>()) return DType::float32;
  if (dtype == nb::dtype<uint16_t>()) return DType::bfloat16;  // NumPy has no bfloat16.
  if (dtype == nb::dtype<uint8_t>()) return DType::uint8;
  if (dtype == nb::dtype<int32_t>()) return DType::int32;
  if (dtype == nb::dtype<int64_t>()) return DType::int64;
  throw std::invalid_argument("an operand has a dtype that the device lacks");
}

Tensor view(const Array& array) {
  if (array.ndim() < 1 || array.ndim() > Tensor::kMaxRank || array.size() == 0) {
    throw std::invalid_argument("an operand must have 1 to 6 dimensions, none of them empty");
  }
  Tensor tensor{.data = static_cast<std::byte*>(array.data()), .dtype = dtype_of(array)};
  for (; tensor.rank < static_cast<int>(array.ndim()); ++tensor.rank) {
    tensor.width = tensor.shape[tensor.rank] = array.shape(tensor.rank);
  }
  tensor.rows = array.size() / tensor.width;
  tensor.bytes = array.nbytes();
  return tensor;
}

void construct(Quantization* self, int bits, int group, int block, const std::string& scale,
               bool zero_points, const std::vector<int8_t>& table, bool is_float) {
  using Codes = Quantization::Codes;
  const std::map<std::string, DType> scales = {
      {"float32", DType::float32}, {"bfloat16", DType::bfloat16}, {"float16", DType::float16}};
  if (!scales.contains(scale) || (!table.empty() && table.size() != sizeof self->table)) {
    throw std::invalid_argument("a quantized format has an unknown scale, or a table not of 16");
  }
  const auto codes = is_float ? Codes::e4m3 : table.empty() ? Codes::uniform : Codes::table;
  new (self) Quantization{codes, bits, group, block, zero_points, scales.at(scale)};
  std::ranges::copy(table, self->table);
}

// Keeps alive the arrays that its kernels point into.
struct BoundRoutine : Routine {
  using Routine::Routine;

  void bind(const std::string& op, const std::map<std::string, Argument>& arguments) {
    std::map<std::string, Operands::Value> values;
    for (const auto& [name, argument] : arguments) {
      if (const auto* array = std::get_if<Array>(&argument)) {
        values[name] = view(arrays.emplace_back(*array));
      } else if (const auto* quantized = std::get_if<QuantizedArray>(&argument)) {
        Tensor tensor = view(arrays.emplace_back(quantized->first));
        tensor.quantization = quantized->second;
        values[name] = tensor;
      } else if (const auto* number = std::get_if<double>(&argument)) {
        values[name] = *number;
      } else {
        values[name] = std::get<std::string>(argument);
      }
    }
    append(op, Operands(op, std::move(values)));
  }

  std::vector<Array> arrays;
};

}  // namespace
}  // namespace npu

NB_MODULE(_core, module) {
  using namespace npu;
  // An engine that is still open when the interpreter exits is no leak.
  nb::set_leak_warnings(false);
  module.def("supported_isas", supported_isas);
  nb::class_<Device>(module, "Device")
      .def(nb::init<const std::string&, int>())
      .def("time_tasks", &Device::time_tasks);
  nb::class_<Quantization>(module, "Quantization").def("__init__", construct);
  nb::class_<BoundRoutine>(module, "Routine")
      .def(nb::init<Device&>(), nb::keep_alive<1, 2>())
      // A converted array would be a copy, which the kernel would write to unseen.
      .def("append", &BoundRoutine::bind, nb::arg("op"), nb::arg("operands").noconvert())
      .def(
          "run", [](BoundRoutine& routine, int64_t rows) { routine.run(rows); },
          nb::call_guard<nb::gil_scoped_release>())
      .def(
          "run_timed",
          [](BoundRoutine& routine, int64_t rows) {
            std::vector<int64_t> ends;
            routine.run(rows, &ends);
            return ends;
          },
          nb::call_guard<nb::gil_scoped_release>());
}

// Runs one instruction at a time for remote_core.py, which documents the messages.
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <stdexcept>

#include "device.h"

namespace {

using namespace npu;

template <class T = int64_t>
T next() {
  T value{};
  std::cin >> value;
  return value;
}

Tensor read_tensor() {
  Tensor tensor{.dtype = DType(next()), .rank = next<int>(), .rows = 1};
  for (int i = 0; i < tensor.rank; ++i) tensor.rows *= tensor.width = tensor.shape[i] = next();
  tensor.rows /= tensor.width;
  tensor.bytes = next();
  if (const auto codes = Quantization::Codes(next()); codes != Quantization::Codes::none) {
    tensor.quantization = {codes,       next<int>(),  next<int>(),
                           next<int>(), next<bool>(), DType(next())};
    for (int8_t& level : tensor.quantization.table) level = next();
  }
  tensor.data = static_cast<std::byte*>(std::aligned_alloc(64, (tensor.bytes + 63) / 64 * 64));
  std::cin.ignore().read(reinterpret_cast<char*>(tensor.data), tensor.bytes);
  return tensor;
}

void answer(Device& device) {
  const auto op = next<std::string>();
  const int64_t rows = next();
  std::map<std::string, Operands::Value> values;
  std::vector<Tensor> tensors;
  for (int64_t count = next(); count > 0; --count) {
    Operands::Value& value = values[next<std::string>()];
    if (const char kind = next<char>(); kind == 't')
      value = tensors.emplace_back(read_tensor());
    else if (kind == 'n')
      value = std::stod(next<std::string>());
    else
      value = next<std::string>();
  }
  try {
    Routine routine(device);
    routine.append(op, Operands(op, values));
    if (rows > 0) routine.run(rows);
    std::cout << "\n";
    for (const Tensor& tensor : tensors)
      std::cout.write(reinterpret_cast<char*>(tensor.data), tensor.bytes);
  } catch (const std::invalid_argument& error) {
    std::cout << error.what() << "\n";
  }
  std::cout.flush();
  for (const Tensor& tensor : tensors) std::free(tensor.data);
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  for (const std::string& isa : supported_isas()) std::cout << isa << " ";
  std::cout << std::endl;
  std::map<std::pair<std::string, int>, Device> devices;
  for (std::string isa; std::cin >> isa;) {
    const int threads = next();
    answer(devices.try_emplace({isa, threads}, isa, threads).first->second);
  }
}

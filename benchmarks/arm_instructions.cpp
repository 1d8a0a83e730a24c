// Runs one of llama.cpp's Arm products for arm_instructions.py: program KERNEL ROWS COLUMNS DEPTH
#include <dlfcn.h>

#include <cstdlib>
#include <vector>

int main(int, char** arguments) {
  using Product = void(int depth, float* out, size_t stride, const void* weights,
                       const void* inputs, int rows, int columns);
  const int rows = std::atoi(arguments[2]), columns = std::atoi(arguments[3]);
  const int depth = std::atoi(arguments[4]);
  // The values do not change which instructions run.
  std::vector<char> weights(2 * columns * depth), inputs(2 * rows * depth);
  std::vector<float> out(rows * columns);
  const auto product = reinterpret_cast<Product*>(dlsym(RTLD_DEFAULT, arguments[1]));
  product(depth, out.data(), columns, weights.data(), inputs.data(), rows, columns);
}

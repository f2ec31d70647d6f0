#include "cuda/saxpy.h"

#include <cuda_runtime.h>

#include <memory>
#include <stdexcept>
#include <string>

#include "core/lengths.h"

namespace demo {

constexpr unsigned kThreads = 256;

using DeviceArray = std::unique_ptr<float, decltype(&cudaFree)>;

static void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

static DeviceArray to_device(const std::vector<float>& values) {
  float* memory = nullptr;
  check(cudaMalloc(&memory, values.size() * sizeof(float)));
  DeviceArray array(memory, cudaFree);
  check(cudaMemcpy(memory, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice));
  return array;
}

__global__ void saxpy_kernel(std::size_t count, float a, const float* x, float* y) {
  std::size_t i = static_cast<std::size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) y[i] += a * x[i];
}

std::vector<float> saxpy_gpu(float a, const std::vector<float>& x, std::vector<float> y) {
  require_same_length(x.size(), y.size());
  if (x.empty()) return y;
  DeviceArray device_x = to_device(x), device_y = to_device(y);
  saxpy_kernel<<<(x.size() + kThreads - 1) / kThreads, kThreads>>>(x.size(), a, device_x.get(), device_y.get());
  check(cudaGetLastError());
  check(cudaMemcpy(y.data(), device_y.get(), y.size() * sizeof(float), cudaMemcpyDeviceToHost));
  return y;
}

}  // namespace demo
